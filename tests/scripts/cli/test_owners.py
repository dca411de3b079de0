from tests.scripts.cli.conftest import dialogue


def test_an_owners_conversations_in_the_gateway_are_not_passed_over_in_silence(recentd, client, chat):
    owners = {f"gw/{key}/{chat.name}": f"gw/{key}/{owner}" for key, owner in (("a", chat.name), ("b", "bo"))}
    owners |= {f"gw/c/{chat.name}": f"gw/c/{chat.name}", f"gw/{chat.name}": None, chat.name: chat.name}
    for name, owner in owners.items():
        client.conversation(name).configure(owner=owner)
        client.conversation(name).append(dialogue(2))
    error = recentd("export", "--owner", chat.name, status=1).err
    assert f"--owner gw/a/{chat.name}, --owner gw/c/{chat.name}" in error
    for command in ["list"], ["search", "parcel"]:
        assert f"--owner gw/a/{chat.name}" in recentd(*command, "--owner", chat.name, status=1).err
    recentd("export", "--owner", f"gw/a/{chat.name}")
    assert f"--owner gw/a/{chat.name}" in recentd("delete", "--owner", chat.name, "--yes", status=1).err
    assert (client.list(owner=chat.name), len(client.list(owner=f"gw/a/{chat.name}"))) == ([], 1)
    del owners[chat.name]
    for name in owners:
        client.conversation(name).delete()
