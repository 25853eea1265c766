"""How many bytes should a checksum read at a time?"""

import os
import tempfile
import zlib

import cputune as ct

TODAY = 256
CHUNK = ct.Axis("chunk", (TODAY, 4096, 65536), "Bytes read at a time.")


class Chunks(ct.Workload):
    kind = "chunks"
    axes = (*ct.Workload.axes, CHUNK)

    def __init__(self, megabytes=1):
        self.megabytes = megabytes
        self.name = f"checksum of {megabytes} MB"
        self.code = f"Chunks({megabytes})"

    @classmethod
    def from_text(cls, text):
        if text and not text.isdecimal():
            raise ct.InputError(f'"{text}" is not a number of megabytes; write chunks:4.')
        return cls(int(text or 1))

    def prepare(self, options):
        chunk = options.get(CHUNK.name, TODAY)
        descriptor, path = tempfile.mkstemp(prefix="chunks-")
        os.write(descriptor, b"0123456789" * 100_000 * self.megabytes)

        def call():
            os.lseek(descriptor, 0, os.SEEK_SET)
            checksum = 0
            while data := os.read(descriptor, chunk):
                checksum = zlib.crc32(data, checksum)
            return checksum

        def teardown():
            os.close(descriptor)
            os.remove(path)

        return ct.Job(call, teardown)


def ini(choice, section="reader"):
    chunk = choice.row.configuration.get(CHUNK.name, TODAY)
    if chunk not in CHUNK.values or not section.isidentifier():
        raise ct.InputError(f"chunk {chunk!r} and section {section!r} do not fit an INI file.")
    return f"# Gain: {choice.gain()}\n[{section}]\nchunk = {chunk}\n"


INI = ct.Format(ini, "reader.ini", "The chunk size, for configparser.", label="INI file")
