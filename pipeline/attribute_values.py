"""Attributes that reach a kernel as weights."""

from tensortap.pipeline.sources import MemorySource


class AttributeValue(MemorySource):
    """A weight that the model holds as an op's attribute. Like one, it is never rounded."""

    __slots__ = ()
