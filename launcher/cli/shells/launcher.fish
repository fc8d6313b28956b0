# In ~/.config/fish/config.fish: launcher completion fish | source
function __launcher_complete
    set -l words (commandline -opc)
    set -l word (commandline -ct)
    $words[1] --complete $words[2..] "$word" 2>/dev/null
end
complete -c launcher -a '(__launcher_complete)'
complete -c launcher -f -n 'commandline -ct | string match -qr "^(\\\\+|executor=)"'
