"""Each command that writes, set up with work to do, and what must hold however it is cut short."""

from tests.reliability.scenes import caches, changes, installing, offsite, privacy, storing

SCENES = [
    *(storing.FirstSnapshot, storing.LaterSnapshot, storing.QuickSnapshot),
    *(storing.Prune, storing.PruneADatabase, storing.Import, storing.ImportAFolder),
    *(changes.Merge, changes.MergeInRollbackMode, changes.MergeAfterAWipe, changes.MergeIntoTheImage),
    *(changes.MergeWithARebuild, changes.Exact, changes.Relink, changes.Doctor, changes.ContinueInCodex),
    *(changes.UndoMerge, changes.UndoDoctor, changes.UndoRelink, changes.UndoExactOnceUsed),
    *(offsite.Push, offsite.PushAndPrune, offsite.Pull, offsite.Sync),
    *(privacy.Erase, privacy.PushAfterErase, privacy.Ignore, privacy.SnapshotWhileIgnoring),
    *(caches.FirstSearch, caches.LaterSearch, caches.Secrets),
    *(installing.Setup, installing.InstallExtension),
]
