"""What the frontend makes of a kernel."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tilewright.frontend.dependencies import Guard
    from tilewright.language.dtypes import dtype


class Program:
    """One specialisation of a kernel.

    `ir_text` holds one function, called `name`. `arguments` has the name and the type of each of
    its arguments. The IR is out of date once one of the `guards` fails; see `dependencies`.
    """

    def __init__(
        self,
        name: str,
        ir_text: str,
        arguments: list[tuple[str, dtype]],
        guards: tuple[Guard, ...],
    ) -> None:
        self.name, self.ir_text, self.arguments, self.guards = name, ir_text, arguments, guards
