# The one-byte tags of example.proto and feature.proto. Every field there is length-delimited.

cdef enum:
    CONTEXT = 0x0A  # Example.features and SequenceExample.context
    FEATURE_LISTS = 0x12
    ENTRY = 0x0A  # of either map
    KEY = 0x0A
    VALUE = 0x12
    STEP = 0x0A  # FeatureList.feature
    ITEM = 0x0A  # one bytes value, or one packed run
    NO_TAG = -1  # equal to no byte

# A feature's kind is the number of the field that holds its values.
cdef enum:
    NO_KIND = 0
    BYTES = 1
    FLOAT = 2
    INT64 = 3


cdef inline int tag_of(int kind) noexcept nogil:
    return kind << 3 | 2
