"""The failure that training code raises when the machine, and not the recipe, is at fault."""


class MachineError(RuntimeError):
    """The same recipe may well run on another node, so the trial is started again."""
