"""Files that are copies of one another, directly or through others."""

import pyarrow as pa

from lexiscope.store.tables import COPIES
from lexiscope.store.writer import Transaction


class Clusters:
    """Of a table of pictures, which its methods name by their places."""

    def __init__(self, pictures: pa.Table) -> None:
        from scipy.cluster.hierarchy import DisjointSet  # slow to import, and most nights need none

        self._frames = pictures["frame"]
        self._files = pictures["content_hash"].to_pylist()
        self._correlations = pictures["correlation"].to_pylist()
        # Its members are files, and the numbers of the stored clusters.
        self._sets = DisjointSet()
        self.linked: set[int] = set()
        for file, number in zip(self._files, pictures["cluster"].to_pylist(), strict=True):
            if number is not None:
                self._merge(file, number)

    def are_joined(self, first: int, second: int) -> bool:
        files = self._files[first], self._files[second]
        return all(file in self._sets for file in files) and self._sets.connected(*files)

    def link(self, new: int, earlier: int, correlation: float | None = None) -> None:
        self._merge(self._files[new], self._files[earlier])
        self.linked.add(new)
        for place in (new, earlier) if correlation else ():
            self._correlations[place] = max(self._correlations[place] or 0, correlation or 0)

    def save(self, transaction: Transaction) -> None:
        """A picture that has left the catalogue loses its row, and is new again if it returns."""
        numbers: dict[str | int, int] = {}
        for members in self._sets.subsets():
            stored = [member for member in members if isinstance(member, int)]
            numbers |= dict.fromkeys(members, min(stored or transaction.take("cluster", 1)))
        columns = [
            self._files,
            self._frames,
            list(map(numbers.get, self._files)),
            self._correlations,
        ]
        transaction.overwrite(COPIES, pa.table(columns, schema=COPIES.schema))

    def _merge(self, *members: str | int) -> None:
        for member in members:
            self._sets.add(member)
        self._sets.merge(*members)
