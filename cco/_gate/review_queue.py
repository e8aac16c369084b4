"""A store as `cco status` and `cco review` open it: with no overseers, and no new period."""

from cco._control.certificate import Certificate
from cco._gate import periods
from cco._gate.config import LIVE, read_config
from cco._gate.label_queue import LabelQueue
from cco._gate.store import open_store
from cco._gate.store.records import StoreHeader
from cco._gate.store_reader import find_entry
from cco._gate.verdict import StoreError


class ReviewQueue(LabelQueue):
    """On a store that exists, with its live settings if it has live verdicts."""

    def __init__(self, place: str) -> None:
        store = open_store(place, create=False)
        with store.transaction(write=False) as transaction:
            header = transaction.header
        used = [saved for saved in header.periods if saved["mode"] in header.causes]
        live = [saved for saved in used if saved["mode"] == LIVE]
        if not header.periods:
            raise StoreError("no gate has used this store yet")
        self.config = read_config((live or used or header.periods)[-1])
        super().__init__(store, self.config)

    def overview(self) -> tuple[StoreHeader, dict[str, list[list[Certificate]]]]:
        """The header, and by mode, each period's certificates."""
        with self._reading() as store:
            header = store.header
            modes = {self.config.mode} | (
                {saved["mode"] for saved in header.periods} & {*header.causes}
            )
            return header, {
                mode: [periods.certificates(store, at) for at in periods.of_mode(header, mode)]
                for mode in sorted(modes)
            }

    def is_awaited(self, id: str) -> bool:
        with self._reading() as store:
            return find_entry(store, id).awaiting
