from typing import Any

class Decoded:
    """One column of one batch. From the outside in: [map] [feature list] slots [offsets] values.

    Buffers are None where the column has no such level. Offsets are int32; validity is a bitmap.
    """

    index: int  # counts the decoder's columns: first its keys', then its prefixes', then new ones
    key: str | None  # None for a map
    in_lists: bool
    kind: int  # 0 where no feature had one
    kind_row: int  # the first row with a kind
    wire_size: int

    map_offsets: Any  # rows to entries
    key_offsets: Any
    key_bytes: Any
    num_entries: int  # keys in the maps, or else rows that have the feature list

    list_validity: Any
    list_offsets: Any  # rows, or a map's entries, to slots

    num_slots: int
    num_cells: int  # slots that are not null
    validity: Any
    offsets: Any  # slots to values; None where every cell has one value, which then lies at its slot

    num_values: int
    values: Any
    value_offsets: Any
    is_utf8: bool
    has_nul: bool
