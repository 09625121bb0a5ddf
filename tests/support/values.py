"""Values of awkward shapes."""


def nested(depth, wrap=lambda inner: [inner]):
    value = 0
    for _ in range(depth):
        value = wrap(value)
    return value


def doubled(wrap=lambda inner: [inner, inner]):
    """A few kilobytes in memory, and a terabyte when written out."""
    return nested(40, wrap)
