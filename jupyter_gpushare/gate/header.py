"""Prints layout.py as a C header. The build runs it, with nothing but the standard library to import."""

import re
from collections.abc import Iterator

from jupyter_gpushare.gate import layout
from jupyter_gpushare.gate.structs import Array, Bytes, Field, Struct


def _tag(struct: type[Struct]) -> str:
    return "struct" + re.sub("[A-Z]", r"_\g<0>", struct.__name__).lower().replace("_", " ", 1)


def _declaration(name: str, field: Field) -> str:
    if isinstance(field, Array):
        return f"{_tag(field.item)} {name}[{field.count}]"
    if isinstance(field, Bytes):
        return f"uint8_t {name}[{field.size}]"
    return f"_Atomic uint{8 * field.size}_t {name}"


def lines() -> Iterator[str]:
    yield "/* Made from jupyter_gpushare/gate/layout.py. */"
    yield from ("#pragma once", "#include <stddef.h>", "#include <stdint.h>")
    for name, value in vars(layout).items():
        if isinstance(value, int):
            yield f"#define {name} {value if value < 1 << 31 else f'UINT64_C({value})'}"
    for (tag, prefix), members in layout.ENUMS.items():
        listed = (f"{prefix}_{name.upper().replace(' ', '_')} = {number}" for name, number in members.items())
        yield f"enum {tag} {{ {', '.join(listed)} }};"
    for struct in Struct.__subclasses__():
        tag = _tag(struct)
        yield f"{tag} {{"
        yield from (f"  {_declaration(name, field)};" for name, field in struct.fields.items())
        yield "};"
        yield f'_Static_assert(sizeof({tag}) == {struct.size} && sizeof({tag}) <= PAGE_BYTES, "size");'
        for name, field in struct.fields.items():
            yield f'_Static_assert(offsetof({tag}, {name}) == {field.offset}, "as in Python");'


if __name__ == "__main__":
    print(*lines(), sep="\n")
