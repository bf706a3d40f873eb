"""The messages of a ROS 2 bag's SQLite database."""

import sqlite3
from collections.abc import Container, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from lidarsynth.importers.recordings.ros.storage import NO_CHUNK, Location, Message, Storage


class SqliteStorage(Storage):
    """A .db3 file, which is opened read-only."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        # A killed recorder can leave messages in a write-ahead log, which `immutable` ignores.
        mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
        self._database = sqlite3.connect(f"{path.absolute().as_uri()}?{mode}", uri=True)
        # Without this, SQLite refuses a file that is shorter than its header declares.
        self._database.execute("PRAGMA writable_schema = ON")

    def scan_messages(self, message_types: Container[str]) -> Iterator[Message]:
        for row in self._database.execute(
            "SELECT id, name, type, serialization_format FROM topics"
        ):
            # Early versions of rosbag2 could leave the format empty.
            self.add_channel(row[0], row[1], row[2], row[3] or "cdr")
        is_short = self._is_shorter_than_declared()
        topic_ids = [
            key for key, item in self.channels.items() if item.message_type in message_types
        ]
        # One row a query, because a cursor that fails on the next row discards the current one.
        query = (
            "SELECT id, topic_id, timestamp, length(data) FROM messages "
            f"WHERE id > ? AND topic_id IN ({','.join('?' * len(topic_ids))}) ORDER BY id LIMIT 1"
        )
        row_id = -1
        self.is_truncated = True
        with suppress(sqlite3.DatabaseError):
            while row := self._database.execute(query, (row_id, *topic_ids)).fetchone():
                row_id, topic_id, nanoseconds, size = row
                location = Location(NO_CHUNK, row_id, size)
                if is_short:
                    self.read_message(location)
                read_bytes = partial(self._read_blob, row_id)
                yield Message(self.channels[topic_id], nanoseconds / 1e9, location, read_bytes)
            self.is_truncated = is_short

    def read_message(self, location: Location) -> bytes:
        return self._read_blob(location.offset, location.size)

    def close(self) -> None:
        self._database.close()

    def _read_blob(self, row_id: int, size: int) -> bytes:
        with self._database.blobopen("messages", "data", row_id, readonly=True) as blob:
            return blob.read(size)

    def _is_shorter_than_declared(self) -> bool:
        with self.path.open("rb") as file:
            header = file.read(32)
        page_size = int.from_bytes(header[16:18])
        page_count = int.from_bytes(header[28:32])
        return self.path.stat().st_size < page_count * (65_536 if page_size == 1 else page_size)
