from simdfrag.backends import choice


def test_avx512_is_not_chosen_automatically(monkeypatch):
    monkeypatch.delenv("SIMDFRAG_TARGET", raising=False)
    monkeypatch.setattr(choice, "targets", lambda: ["avx512", "avx2", "scalar", "reference"])
    assert choice.default.__wrapped__().target.name == "avx2"
