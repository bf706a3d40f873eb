"""The live viewer's controls for choosing a sequence."""

import random
from collections.abc import Callable
from html import escape
from typing import TYPE_CHECKING, Any

from lidarsynth.errors import LidarsynthError
from lidarsynth.report.playback import format_title
from lidarsynth.report.reading import SequenceReader

if TYPE_CHECKING:
    import viser

_MENU_LENGTH = 500
# viser shows a menu's scroll bar only while it scrolls, so a long menu would look complete.
_SCROLL_BAR_STYLE = (
    "<style>.mantine-Select-dropdown .mantine-ScrollArea-scrollbar[data-orientation=vertical]"
    "{display:flex!important;background:#555}</style>"
)


def pad_html(html: str) -> str:
    """Wrap `html` in the margins and the font size of the control panel."""
    return f'<div style="padding:2px 12px 8px;font-size:13px">{html}</div>'


class SequenceMenu:
    """A search box, a menu, a number input and buttons. The first sequence starts as open.

    Args:
        gui: The server's control panel.
        readers: The sequences on offer, by their index in the dataset.
        register_handler: Binds a control's `on_update` or `on_click` to a function of its value.
        open_sequence: Shows the sequence with an index. It may raise `LidarsynthError`.
    """

    def __init__(
        self,
        gui: viser.GuiApi,
        readers: dict[int, SequenceReader],
        *,
        register_handler: Callable[[Callable[..., Any], Callable[[Any], None]], None],
        open_sequence: Callable[[int], None],
    ) -> None:
        self._readers = readers
        self._open_sequence = open_sequence
        self._matches = list(readers)
        """The indices that match the search text."""
        self._index = self._matches[0]
        search_input = gui.add_text("Search", "", hint="Words of the source, action or subject")
        self._note = gui.add_html("")
        self._menu = gui.add_dropdown("Sequence", [""])
        self._index_input = gui.add_number("Number", self._index, min=0, step=1)
        buttons = gui.add_button_group("Go to", ["Previous", "Next", "Random"])
        register_handler(search_input.on_update, self._search_sequences)
        register_handler(self._menu.on_update, self._open_menu_entry)
        register_handler(self._index_input.on_update, self._open_typed_index)
        register_handler(buttons.on_click, self._step_sequence)
        self._update_menu()

    def _search_sequences(self, query: str) -> None:
        words = query.lower().split()
        texts = {index: self._get_search_text(index) for index in self._readers}
        matches = [index for index, text in texts.items() if all(word in text for word in words)]
        if not matches:
            self._show_note(f"No sequence matches {query!r}.")
            return
        self._matches = matches
        if self._index in matches:
            self._update_menu()
        else:
            self._open_and_show_index(matches[0])

    def _open_menu_entry(self, label: str) -> None:
        self._open_and_show_index(int(label.split(":")[0]))

    def _step_sequence(self, button: str) -> None:
        count = len(self._matches)
        step = {"Previous": -1, "Next": 1, "Random": random.randrange(1, max(count, 2))}[button]
        self._open_and_show_index(self._matches[(self._get_position() + step) % count])

    def _open_and_show_index(self, index: int) -> None:
        self._index_input.value = index
        self._open_index(index)

    def _open_typed_index(self, index: int) -> None:
        # Each keystroke arrives here. Writing to the input would corrupt a half-typed number.
        if index in self._readers:
            self._open_index(int(index))
        else:
            self._show_note(f"Sequence {index} is not in the selection.")

    def _open_index(self, index: int) -> None:
        self._index = index
        self._update_menu()
        try:
            self._open_sequence(index)
        except (LidarsynthError, OSError) as error:
            self._show_note(f"Sequence {index} cannot be shown. {error}")

    def _get_position(self) -> int:
        return self._matches.index(self._index) if self._index in self._matches else 0

    def _update_menu(self) -> None:
        match_count = len(self._matches)
        start = max(0, min(self._get_position() - _MENU_LENGTH // 2, match_count - _MENU_LENGTH))
        indices = self._matches[start : start + _MENU_LENGTH]
        note = f"{len(self._readers):,} sequence{'' if len(self._readers) == 1 else 's'}."
        if match_count < len(self._readers):
            note = f"{match_count:,} of {len(self._readers):,} sequences match."
        if len(indices) < match_count:
            note += f" The menu lists only {len(indices)}; Search covers all."
        if self._index not in indices:
            indices.insert(0, self._index)
        self._menu.options = list(map(self._format_entry, indices))
        self._menu.value = self._format_entry(self._index)
        self._show_note(note)

    def _show_note(self, text: str) -> None:
        self._note.content = _SCROLL_BAR_STYLE + pad_html(escape(text))

    def _format_entry(self, index: int) -> str:
        try:
            return format_title(index, self._readers[index].info)
        except LidarsynthError, OSError:
            return f"{index}: unreadable"

    def _get_search_text(self, index: int) -> str:
        try:
            info = self._readers[index].info
        except LidarsynthError, OSError:
            return ""
        return " ".join(filter(None, (info.source, info.action, info.subject))).lower()
