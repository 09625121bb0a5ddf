"""Redis's contents as JSON, which any Redis version can load, unlike its own dump files."""

import json


def take(redis):
    def text(raw):
        return raw.decode("latin-1")

    readers = {
        b"string": lambda key: text(redis.get(key)),
        b"list": lambda key: [*map(text, redis.lrange(key, 0, -1))],
        b"set": lambda key: sorted(map(text, redis.smembers(key))),
        b"hash": lambda key: {text(k): text(v) for k, v in sorted(redis.hgetall(key).items())},
        b"zset": lambda key: {text(k): v for k, v in redis.zrange(key, 0, -1, withscores=True)},
    }
    found = {key: redis.type(key) for key in sorted(redis.scan_iter())}
    kept = {
        text(key): [text(kind), readers[kind](key)]
        for key, kind in found.items()
        if kind in readers
    }
    return (
        "{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in kept.items()) + "\n}\n"
    )


def restore(redis, snapshot):
    def raw(text):
        return text.encode("latin-1")

    for key, (kind, value) in json.loads(snapshot).items():
        if kind == "string":
            redis.set(raw(key), raw(value))
        elif kind == "list":
            redis.rpush(raw(key), *map(raw, value))
        elif kind == "set":
            redis.sadd(raw(key), *map(raw, value))
        elif kind == "hash":
            redis.hset(raw(key), mapping={raw(k): raw(v) for k, v in value.items()})
        else:
            redis.zadd(raw(key), {raw(k): v for k, v in value.items()})
