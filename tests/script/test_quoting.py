"""Real bash is the judge of every script here."""

import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from launcher.errors import Refusal
from launcher.script.quoting import fill

SHOW = """show() { for word; do printf '%s\\0' "$word"; done; }; x=X\n"""
PIECES = [*" \t\n'\"\\$`;&|<>(){}[]*?~#!=,-aé2", "$(touch ran)", "`touch ran`", "; touch ran;", "\nEOF\n", "..", "$x"]
texts = st.lists(st.sampled_from(PIECES), max_size=6).map("".join) | st.text(
    st.characters(min_codepoint=1, codec="utf-8"), max_size=6
)
# § is the value. Each script shows one word: the value between the two texts.
WORDS = [
    ("show §", "", ""),
    ("show a§b", "a", "b"),
    ("show '§'", "", ""),
    ("show 'a §'b", "a ", "b"),
    ('show "§"', "", ""),
    ('show "it\'s $x§ \\""', "it's X", ' "'),
    ("show $'\\t§\\''", "\t", "'"),
    ("show $x§", "X", ""),
    ("show ${x}§", "X", ""),
    ("show $((1 + (2)))§", "3", ""),
    ('v=§; show "$v"', "", ""),
    ('v=a§; show "$v"', "a", ""),
    ('v=(§); show "${v[@]}"', "", ""),
    ("# it's §\nshow § # \"§", "", ""),
    ("show \\\n  §", "", ""),
    ("show a#§", "a#", ""),
    ("show §>&1", "", ""),
    ("cat <(show §)", "", ""),
    ("case a in a) show §;; esac", "", ""),
    ("cat <<EOF >/dev/null\nit's\nEOF\nshow §", "", ""),
    ('show "$(printf %s § .)"', "", "."),
    ('show "$(printf %s "$(printf %s "§" .)")"', "", "."),
    ("show \"$(cat <<< '§'.)\"", "", "."),
    ("[[ § == § ]] && show §", "", ""),
]
DOCUMENTS = ["cat <<EOF\n§\nEOF", "cat <<'EOF'\n§\nEOF", 'cat <<"EOF" | cat\n§\nEOF', "cat <<-EOF\n\t§\n\tEOF"]
DOUBTFUL = [
    *("show `echo §`", "show $((§ + 1))", "((§))", "show ${y:-§}", 'show "${y:-"§"}"', "v[§]=1", "[[ § -eq 1 ]]"),
    *("show >&§", "show $(case a in a) echo §;; esac)", "show $(cat <<EOF\n§\nEOF\n)", "show $[§]", "v=([§]=1)"),
    *("cat <<EOF\n$(echo §)\nEOF", "show {a,§}", "show ~§", "[[ a =~ § ]]", "show ${x:§}", "show \\§", "show $§"),
    *("show \"$x\"#'\n§'", "show $(: # )\necho §)", "cat <<E'O'F\n§\nEOF", "cat <<'a\"b'\na\"b\nshow §"),
    *(
        "show a\\\n#'\n§'",
        "show $\\\n'§'",
        "v=a; [[ ! § -lt 1 ]]",
        "cat <\\\n<EOF\n§\nEOF",
        "show $(\\\n(§))",
        "cat <<EOF; show $(\nshow §\n)\nEOF",
    ),
]


def bash(script, value, folder):
    literals = tuple(script.split("§"))
    filled = fill(literals, [value] * (len(literals) - 1))
    done = subprocess.run(["bash", "-c", SHOW + filled], cwd=folder, capture_output=True, stdin=subprocess.DEVNULL)
    assert not (folder / "ran").exists(), filled
    return done.stdout.decode(errors="replace")


@pytest.mark.parametrize(("script", "before", "after"), WORDS)
@settings(max_examples=15)
@given(value=texts)
@example(value="")
@example(value="2")
@example(value="a:~")
@example(value="'\"$(touch ran)\n`touch ran`\\")
def test_a_value_arrives_as_exactly_one_word(tmp_path, script, before, after, value):
    assert bash(script, value, tmp_path) == f"{before}{value}{after}\0"


@pytest.mark.parametrize("script", ["show §", "show '§'", 'show "§"', "show $'§'", "cat <(show § )"])
@settings(max_examples=15)
@given(values=st.lists(texts, max_size=3))
def test_a_list_is_one_word_per_item(tmp_path, script, values):
    assert bash(script, values, tmp_path).split("\0")[:-1] == values


@pytest.mark.parametrize("script", DOCUMENTS)
@settings(max_examples=25)
@given(value=texts)
@example(value="a\nEOF\ntouch ran")
@example(value="a\\")
def test_a_here_document_holds_the_value_or_it_is_refused(tmp_path, script, value):
    try:
        assert bash(script, value, tmp_path) == value + "\n"
    except Refusal:
        assert "EOF" in value or "<<-" in script


@pytest.mark.parametrize("script", DOUBTFUL)
def test_a_value_never_runs_as_code(tmp_path, script):
    for value in (
        "$(touch ran)",
        "a[$(touch ran)]",
        "'; touch ran; '",
        "\ntouch ran\n",
        "\\'; touch ran; #",
        "`touch ran`",
    ):
        try:
            bash(script, value, tmp_path)
        except Refusal as refusal:
            assert refusal.message


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([*"§§§ \n'\"\\$#(){}`;", "$(", "$'", "${x", " <<EOF\n", "\nEOF\n", "show "]), max_size=9),
    st.sampled_from(["$(touch ran)", "';touch ran;'", '";touch ran;"', "\ntouch ran\n", "\\';touch ran;#"]),
)
def test_a_value_never_runs_as_code_in_any_script(tmp_path, pieces, value):
    try:
        bash("show " + "".join(pieces), value, tmp_path)
    except Refusal as refusal:
        assert refusal.message


def test_plain_values_are_let_into_arithmetic_and_backticks(tmp_path):
    assert bash("show $((§ + 1)) `echo §` ${y:-§}", "41", tmp_path) == "42\00041\00041\0"


@pytest.mark.parametrize("value", ["a,b", "1..3"])
def test_a_value_takes_no_part_in_brace_expansion(tmp_path, value):
    assert bash("show {§}", value, tmp_path) == f"{{{value}}}\0"


@pytest.mark.parametrize("value", ["x=changed", "time"])
def test_a_value_in_the_place_of_a_command_is_not_shell_syntax(tmp_path, value):
    assert bash("§ show $x 2>/dev/null || show missing", value, tmp_path) == "missing\0"
