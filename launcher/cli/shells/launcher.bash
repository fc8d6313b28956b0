# shellcheck shell=bash
# In ~/.bashrc: eval "$(launcher completion bash)"
_launcher() {
    local line=${COMP_LINE:0:COMP_POINT} words kept option
    read -ra words <<<"$line"
    [[ $line == *[[:space:]] ]] && words+=('')
    # bash splits a word at = and :, and replaces only its last part, which is $2.
    kept=${words[-1]%"$2"}
    COMPREPLY=()
    while IFS= read -r option; do
        printf -v option %q "${option#"$kept"}"
        COMPREPLY+=("$option")
    done < <("$1" --complete "${words[@]:1}" 2>/dev/null)
}
complete -o default -F _launcher launcher
