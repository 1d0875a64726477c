from simdfrag.runtime import targets


def test_avx512_is_not_chosen_automatically(monkeypatch):
    monkeypatch.delenv("SIMDFRAG_TARGET", raising=False)
    monkeypatch.setattr(targets, "targets", lambda: ["avx512", "avx2", "scalar", "reference"])
    assert targets.default.__wrapped__() == "avx2"
