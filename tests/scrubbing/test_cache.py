from spanward_collector.scrubbing.cache import cached_on_disk


def test_it_is_built_again_only_if_its_file_is_damaged_or_cannot_be_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert [cached_on_disk("key", lambda made=made: made) for made in (b"first", b"second")] == [b"first", b"first"]
    (file,) = (tmp_path / "spanward" / "scrubber").iterdir()
    file.write_bytes(file.read_bytes()[:-1])
    assert cached_on_disk("key", lambda: b"third") == b"third"
    monkeypatch.setenv("XDG_CACHE_HOME", str(file))
    assert cached_on_disk("key", lambda: b"fourth") == b"fourth"
