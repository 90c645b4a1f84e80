"""Converts to and from TensorFlow Metadata (TFMD) schemas, which describe int, float and bytes features."""

import dataclasses
import os
import warnings
from typing import Any

import pyarrow as pa

from arrow_tfr_errors import SchemaError, TFRecordWarning, listing
from arrow_tfr_storage.filesystem import locate

from .field import Field, Fields
from .layout import Leaf, leaves_of
from .nesting import BYTES, FLOAT, INT64, VARIABLE, is_text, plain_type, shaped
from .record_types import SEQUENCE_EXAMPLE, SEQUENCE_STEP, has_features

try:
    from google.protobuf import message, text_format
    from tensorflow_metadata.proto.v0 import schema_pb2
except ImportError as error:
    raise ImportError("TFMD schemas need the tfmd extra: pip install tensorflow-metadata") from error


_TYPES = {INT64: schema_pb2.INT, FLOAT: schema_pb2.FLOAT, BYTES: schema_pb2.BYTES}
_TEXT = "text"  # our annotation tag for a BYTES feature that holds text
_UNUSED_STAGES = {
    schema_pb2.PLANNED,
    schema_pb2.ALPHA,
    schema_pb2.DEPRECATED,
    schema_pb2.DEBUG_ONLY,
    schema_pb2.DISABLED,
}
_TEXT_DOMAINS = ("domain", "string_domain", "natural_language_domain", "url_domain", "mid_domain")


def to_tfmd(schema: Fields) -> Any:
    """Return a TFMD Schema message for the schema's features. Maps are left out, with a warning."""
    if not has_features(schema.record_type):
        raise SchemaError(f"{schema.record_type} records have no features for TFMD to describe.")
    if maps := [leaf.column for leaf in leaves_of(schema) if leaf.is_map]:
        warnings.warn(
            f"TFMD names every feature, so the map {listing(maps)} is left out. Add its keys as features.",
            TFRecordWarning,
            stacklevel=3,
        )
    result = schema_pb2.Schema()
    leaves = [leaf for leaf in leaves_of(schema) if not leaf.is_map]
    for leaf in leaves:
        if not leaf.in_lists:
            _fill_feature(result.feature.add(), leaf, schema[leaf.column])
            # Add the keys that hold its row lengths and shapes, but not those of its aliases.
            for key in leaf.all_keys[1 : len(leaf.all_keys) // len(leaf.keys)]:
                result.feature.add(name=key, type=schema_pb2.INT)
    if schema.record_type == SEQUENCE_EXAMPLE:
        lists = result.feature.add(name=SEQUENCE_STEP, type=schema_pb2.STRUCT).struct_domain
        lists.SetInParent()
        for leaf in leaves:
            if leaf.in_lists:
                _fill_feature(lists.feature.add(), leaf, schema[leaf.column])
    return result


def _fill_feature(feature: Any, leaf: Leaf, field: Field) -> None:
    """Fill in a TFMD Feature message from a leaf and the field that it belongs to."""
    feature.name = leaf.key
    feature.type = _TYPES[leaf.kind]
    if is_text(plain_type(leaf.value_type)) and not leaf.encoding:
        # A tag marks it as text, because TFDV takes an empty string_domain to allow no value at all.
        feature.annotation.tag.append(_TEXT)
    if field.doc:
        feature.annotation.comment.append(field.doc)
    if not leaf.encoding:
        _fill_rules(feature, leaf, field)
    # A field that has a default may be absent from older files.
    is_always_present = leaf.required and field.default is None
    if is_always_present:
        feature.presence.min_fraction = 1.0
        feature.presence.min_count = 1
    count = leaf.values_per_feature
    if count is None:
        return
    if leaf.in_lists:
        feature.value_counts.value_count.add()
        feature.value_counts.value_count.add(min=count, max=count)
    elif is_always_present:  # TFX rejects a shape on a feature that may be absent.
        feature.shape.SetInParent()
        stored_shape = leaf.shape[: leaf.nesting or 0] if leaf.is_packed else leaf.shape
        for size in stored_shape:
            feature.shape.dim.add(size=size)
    else:
        feature.value_count.min = feature.value_count.max = count


def _fill_rules(feature: Any, leaf: Leaf, field: Field) -> None:
    """Copy the field's rules into a TFMD Feature message.

    TFMD lists allowed values only for text, so allowed numbers become the range that spans them.
    """
    type_ = plain_type(leaf.value_type)
    if field.values and is_text(type_):
        feature.string_domain.value.extend(field.values)
    elif (field.range or field.values) and (pa.types.is_integer(type_) or pa.types.is_floating(type_)):
        domain = feature.int_domain if leaf.kind == INT64 else feature.float_domain
        for name, end in zip(
            ("min", "max"), field.range or (min(field.values or ()), max(field.values or ()))
        ):
            if end is not None and (leaf.kind == FLOAT or end < 2**63):
                setattr(domain, name, end)
    if field.length and tuple(leaf.shape) == (VARIABLE,) and not leaf.in_lists:
        for name, end in zip(("min", "max"), field.length):
            if end is not None:
                setattr(feature.value_count, name, end)


def from_tfmd(source: Any) -> tuple[list[Field], str | None]:
    """Return the fields of a TFMD schema, and its record type if that is SequenceExample, or else None."""
    tfmd_schema = _parse(source)
    features = list(tfmd_schema.feature)
    fields = [
        _field(tfmd_schema, feature, in_lists=False) for feature in features if feature.name != SEQUENCE_STEP
    ]
    context = {field.name for field in fields}
    sequence = next((feature for feature in features if feature.name == SEQUENCE_STEP), None)
    if sequence:
        for feature in sequence.struct_domain.feature:
            fields.append(_field(tfmd_schema, feature, in_lists=True, renamed=feature.name in context))
    return fields, SEQUENCE_EXAMPLE if sequence else None


def _parse(source: Any) -> Any:
    """Return the TFMD Schema message for a message, its text, its bytes, or a path or URL."""
    if isinstance(source, message.Message):
        source = source.SerializeToString()
    elif isinstance(source, os.PathLike) or (isinstance(source, str) and source and "{" not in source):
        store, path = locate(source, None)
        source = store.read(path)
    try:
        text = source if isinstance(source, str) else source.decode("utf-8-sig")
        parsed = text_format.Parse(text, schema_pb2.Schema(), allow_unknown_field=True)
        return parsed if parsed.feature else text_format.Parse(text, schema_pb2.Schema())
    except (UnicodeDecodeError, text_format.ParseError) as text_error:
        try:
            # Other messages may parse too, as a descriptor set does, but their "features" have no types.
            parsed = schema_pb2.Schema.FromString(source if isinstance(source, bytes) else b"")
            if any(feature.type for feature in parsed.feature):
                return parsed
        except message.DecodeError:
            pass
        raise SchemaError(f"this is not a TFMD schema in text or binary form: {text_error}") from None


def _field(tfmd_schema: Any, feature: Any, *, in_lists: bool, renamed: bool = False) -> Field:
    """Build the field for one feature of the TFMD schema `tfmd_schema`.

    `renamed` is for a feature list with the same key as a context feature. Its column gets a prefix.
    """
    text = feature.WhichOneof("domain_info") in _TEXT_DOMAINS or _TEXT in feature.annotation.tag
    element = {
        schema_pb2.INT: pa.int64(),
        schema_pb2.FLOAT: pa.float32(),
        schema_pb2.BYTES: pa.string() if text else pa.binary(),
        schema_pb2.TYPE_UNKNOWN: pa.null(),
    }.get(feature.type)
    if element is None:
        raise SchemaError(
            f"the TFMD feature {feature.name!r} is a STRUCT, which an Example holds only as {SEQUENCE_STEP}.",
            column=feature.name,
        )
    levels = list(feature.value_counts.value_count)
    counts = levels[-1] if len(levels) > in_lists else feature.value_count
    # In a feature list, a shape or a lone value_count may count steps or values, so neither is relied on.
    counted = not in_lists or len(levels) > 1
    shape = [VARIABLE]
    if counted and feature.HasField("shape"):
        shape = [axis.size for axis in feature.shape.dim]
    elif counted and counts.max and (counts.min == counts.max or counts.max == 1):
        shape = [counts.max]
    sized = feature.HasField("shape") or counts.min >= 1
    type_ = shaped(element, [] if shape == [1] else shape)
    is_optional = (
        feature.deprecated
        or feature.lifecycle_stage in _UNUSED_STAGES
        or feature.in_environment
        or feature.not_in_environment
    )
    field = Field(
        f"feature_lists/{feature.name}" if renamed else feature.name,
        pa.list_(type_) if in_lists else type_,
        nullable=not (feature.presence.min_fraction == 1 and sized) or bool(is_optional),
        key=feature.name,
        sequence=in_lists,
        doc="\n".join(feature.annotation.comment),
    )
    length = _min_and_max(counts) if shape == [VARIABLE] and not in_lists else None
    default = None if in_lists else _default(tfmd_schema, feature, shape, text)
    rules: dict[str, Any] = {"default": default, **_domain_rule(tfmd_schema, feature), "length": length}
    for name, value in rules.items():
        try:
            field = dataclasses.replace(field, **{name: value}) if value is not None else field
        except SchemaError as error:
            warnings.warn(f"{error} That is left out.", TFRecordWarning, stacklevel=4)
    return field


def _min_and_max(message_: Any) -> tuple[Any, Any] | None:
    """Return a message's `min` and `max`, with None for an unset one. Return None if both are unset."""
    low, high = (getattr(message_, end) if message_.HasField(end) else None for end in ("min", "max"))
    return None if low is high is None else (low, high)


def _domain_rule(tfmd_schema: Any, feature: Any) -> dict[str, Any]:
    """Return the `range` or `values` argument of a Field that stands for the feature's domain, if any.

    A domain that only a fraction of the values must lie in gives no rule.
    """
    kind = feature.WhichOneof("domain_info")
    if kind is None or feature.distribution_constraints.min_domain_mass < 1:
        return {}
    domains = {
        schema_pb2.INT: "int_domain",
        schema_pb2.FLOAT: "float_domain",
        schema_pb2.BYTES: "string_domain",
    }
    own = domains.get(feature.type)
    domain = None
    if kind == own:
        domain = getattr(feature, kind)
    elif own and kind == "domain":  # The feature refers by name to a domain at the top of the schema.
        domain = next((shared for shared in getattr(tfmd_schema, own) if shared.name == feature.domain), None)
    if domain is None:
        return {}
    return (
        {"values": list(domain.value) or None} if own == "string_domain" else {"range": _min_and_max(domain)}
    )


def _default(tfmd_schema: Any, feature: Any, shape: list[int], text: bool) -> Any:
    """Return the feature's default from the schema's first tensor representation group, or None."""
    for group in (
        tfmd_schema.tensor_representation_group[name]
        for name in sorted(tfmd_schema.tensor_representation_group)[:1]
    ):
        for dense in (form.dense_tensor for form in group.tensor_representation.values()):
            kind = dense.default_value.WhichOneof("kind")
            if kind and dense.column_name == feature.name and VARIABLE not in shape:
                value = getattr(dense.default_value, kind)
                value = value.decode(errors="replace") if text and kind == "bytes_value" else value
                for size in reversed([] if shape == [1] else shape):
                    value = [value] * size
                return value
    return None
