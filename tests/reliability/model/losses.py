"""Which chats `lost` must and may name, going by the messages that a computer has saved and still has."""

from tests.reliability.model.workstation import TOOLS


class Losses:
    def __init__(self, oracle):
        self._oracle, self._unsure, self._hidden = oracle, set(), set()

    def note_unlisted(self, chat):
        """The oracle sees only listed chats, so it cannot tell who saves this one later, as after a sync."""
        for computer, books in self._oracle.books.items():
            if not any((each.computer, each.owner) == (computer, chat) for each in books.owed):
                self._hidden.add((computer, chat))

    def unlisted_on(self, computer):
        return {chat for each, chat in self._hidden if each is computer}

    def doubt(self, computer, families):
        """Stop judging these families, as what they lack from now on may have gone on purpose."""
        self._unsure.update((computer, family) for family in families)

    def behind(self, computer):
        """Return the chats that lack a message that this computer has saved in them, or perhaps do."""
        oracle, listed = self._oracle, computer.listed
        behind = {
            each.owner for each in self._saved(computer) if each.marker not in listed.get(each.owner, ())
        }
        for chat, family in oracle.families.items():
            # Nothing is owed of a chat that was erased on the other computer, yet this one may not know.
            if (
                oracle.is_given_up(family)
                or (computer, family) in self._unsure
                or (computer, chat) in self._hidden
            ):
                behind.add(chat)
        return behind

    def lost(self, computer):
        """Return the chats that are surely lost: a saved message of theirs is in no chat on the disk."""
        listed = {marker for markers in computer.listed.values() for marker in markers}
        chats = {each.owner for each in self._saved(computer) if each.marker not in listed}
        return {chat for chat in chats if (computer, self._oracle.families[chat]) not in self._unsure}

    def check(self, computer):
        reported = {(change.chat.tool, change.chat.id) for change in computer.chatbak.lost()}
        surely, perhaps = (
            {(TOOLS[app], chat) for app, chat in chats}
            for chats in (self.lost(computer), self.behind(computer))
        )
        assert surely <= reported, "a loss is not reported"
        assert reported <= perhaps, "a chat that is whole is reported as lost"

    def _saved(self, computer):
        oracle = self._oracle
        own = (each for each in oracle.books[computer].owed if each.computer is computer)
        return oracle.not_withheld(computer, (each for each in own if oracle.markers[each.marker].is_message))
