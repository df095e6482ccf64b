"""The items of one view that later commits have changed, as they were in that view."""

import apsw

from nearfold.index.arrays import Slots
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.storage import item_table
from nearfold.index.storage.view import View

_BYTES_PER_COPY = 4 << 20
_AS_JSON = "json_group_array(json_array(serial, id, payload))"


class UndoLog:
    """It holds each item at most once, in memory up to 2 MB and then in a temporary file."""

    def __init__(self, view: View) -> None:
        self.table = apsw.Connection("")
        self.table.execute("CREATE TABLE items(serial INTEGER PRIMARY KEY, id UNIQUE, payload)")
        self.saved = Bitmap.nothing(view.state.length)
        self._view = view

    def save(self, slots: Slots, old: apsw.Connection, new: apsw.Connection) -> None:
        """Saves those of `slots` that differ between two transactions, as the older has them."""
        rows, slot_map = self._view.rows, self._view.slot_map
        slots = slots[(rows.live - self.saved).contains(slots)]
        if not len(slots):
            return
        serials = slot_map.serials(slots)
        sizes = rows.ids.sizes(slots) + item_table.payload_sizes(old, serials)
        for some in item_table.in_steps(serials, sizes, _BYTES_PER_COPY):
            items = item_table.select(old, _AS_JSON, some)
            changed = new.execute(
                "SELECT json_group_array(json(value)) FROM json_each(?) WHERE NOT EXISTS"
                " (SELECT 1 FROM items WHERE serial = value ->> 0 AND payload = value ->> 2)",
                (items,),
            ).get
            self.table.execute(
                "INSERT OR IGNORE INTO items"
                " SELECT value ->> 0, value ->> 1, value ->> 2 FROM json_each(?)",
                (changed,),
            )
        held = self.table.execute("SELECT json_group_array(serial) FROM items").get
        self.saved = self.saved.including(slot_map.slots(item_table.integers(held)))
