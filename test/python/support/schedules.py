"""What the compiler made of a kernel, by names that stay when its wording changes."""


def remarks_of(kernel):
    return {remark.name for remark in kernel.remarks}


def schedule_of(kernel):
    """The fields of `#tile.schedule` that differ from their defaults. A flag is True."""
    text = kernel.asm["planned"].partition("#tile.schedule<")[2].partition(">")[0]
    fields = (field.partition(" = ") for field in text.split(", "))
    return {name: int(value) if value else True for name, _, value in fields}
