"""The launcher on a real pseudo-terminal of 80 by 24."""

import pexpect
import pyte

from tests.support.project import wait_for


class Terminal:
    def __init__(self, project, *words):
        program, *arguments = project.command(words)
        environment = project.env | {"TERM": "xterm"}
        environment = {name: value for name, value in environment.items() if name not in ("COLUMNS", "LINES")}
        self.child = pexpect.spawn(program, arguments, cwd=project.path, env=environment, dimensions=(24, 80))
        self.screen = pyte.Screen(80, 24)
        self.stream = pyte.ByteStream(self.screen)

    def text(self):
        try:
            while True:
                self.stream.feed(self.child.read_nonblocking(65536, 0.01))
        except (pexpect.TIMEOUT, pexpect.EOF):
            return "\n".join(self.screen.display)

    def colours(self):
        self.text()
        return {cell.fg for line in self.screen.buffer.values() for cell in line.values()}

    def wait(self):
        wait_for(lambda: self.text() and not self.child.isalive())
        return self.child.exitstatus
