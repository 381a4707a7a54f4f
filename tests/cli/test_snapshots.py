def test_losses_versions_and_the_time_of_the_last_quick_snapshot(world, claude):
    claude.chat("grows")
    claude.chat("goes")
    first = world.snapshot()
    claude.delete("goes")
    second = world.snapshot()
    claude.say("grows", "more")
    quick = world.snapshot("--quick")
    claude.say("grows", "and more")
    moments = world.json("snapshots", "--losses")["snapshots"]
    assert [(each["id"], [loss["id"] for loss in each["losses"]]) for each in moments] == [
        (first["id"], []),
        (second["id"], ["goes"]),
    ]
    versions = world.json("snapshots", "--chat", "grows")["versions"]
    assert [(each["snapshot"], each["saved"], each["messages"]) for each in versions] == [
        (second["id"], second["created"], 2),
        (quick["id"], quick["created"], 3),
        (None, None, 4),
    ]
    assert "About goes" in world.run("snapshots", "--losses").out
    assert world.run("snapshots", "--chat", "grows").out.splitlines()[-1].split()[:2] == ["now", "4"]
    world.run("snapshots", "--losses", "--quick", code=2)
    glance = world.json()
    assert (glance["last_snapshot"], glance["last_saved"]) == (second["created"], quick["created"])
