"""The part of Paddle's protobuf schema that inference needs."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# A field is its number and its type; a star marks a repeated one. Text is declared as bytes,
# because the call stacks that Paddle saves with each op may be in any encoding.
_MESSAGES = {
    "Program": {"blocks": (1, "*Block")},
    "Block": {"variables": (3, "*Variable"), "ops": (4, "*Op")},
    "Variable": {"name": (1, "bytes"), "type": (2, "Type"), "persistable": (3, "bool")},
    "Type": {"kind": (1, "int32"), "dense": (3, "Dense")},
    "Dense": {"tensor": (1, "Tensor"), "lod_level": (2, "int32")},
    "Tensor": {"dtype": (1, "int32"), "dims": (2, "*int64")},
    "Op": {
        "inputs": (1, "*Slot"),
        "outputs": (2, "*Slot"),
        "type": (3, "bytes"),
        "attributes": (4, "*Attribute"),
    },
    "Slot": {"name": (1, "bytes"), "variables": (2, "*bytes")},
    "Attribute": {
        "name": (1, "bytes"),
        "code": (2, "int32"),
        "int": (3, "int32"),
        "float": (4, "float"),
        "string": (5, "bytes"),
        "ints": (6, "*int32"),
        "floats": (7, "*float"),
        "strings": (8, "*bytes"),
        "bool": (10, "bool"),
        "bools": (11, "*bool"),
        "block": (12, "int32"),
        "long": (13, "int64"),
        "blocks": (14, "*int32"),
        "longs": (15, "*int64"),
        "doubles": (16, "*double"),
        "variable": (17, "bytes"),
        "variables": (18, "*bytes"),
        "double": (19, "double"),
        "scalar": (20, "Scalar"),
        "scalars": (21, "*Scalar"),
    },
    "Scalar": {"bool": (2, "bool"), "long": (3, "int64"), "double": (4, "double")},
}

# The field that holds an attribute's value, by the attribute's code.
VALUE_FIELDS = dict(enumerate(list(_MESSAGES["Attribute"])[2:]))


def _pool() -> descriptor_pool.DescriptorPool:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="paddle.proto", syntax="proto2")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, (number, declared) in fields.items():
            label = kinds.LABEL_REPEATED if declared.startswith("*") else kinds.LABEL_OPTIONAL
            field = message.field.add(name=name, number=number, label=label)
            if (kind := declared.removeprefix("*")) in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = kinds.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


_POOL = _pool()
ProgramMessage: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("Program"))
TensorMessage: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("Tensor"))
