"""Whatever a parser is given, it answers with a value or with its own kind of error."""

import contextlib
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from jupyter_gpushare.model.config import options
from jupyter_gpushare.model.config.parser import Parser
from jupyter_gpushare.model.config.policy import Terms, parse_policy
from jupyter_gpushare.model.config.settings import GpuShare, load_settings
from jupyter_gpushare.model.errors import MpsError, SetupError, UsageError
from jupyter_gpushare.model.protocol.messages import Attach, KernelInfo, encode, request_decoder
from jupyter_gpushare.nvidia.mps import replies

quick = settings(max_examples=100, deadline=None, derandomize=True)
WORDS = [
    "",
    "0",
    "1",
    "1.5",
    "100.",
    "9" * 400,
    "25%",
    "8G",
    ".5k",
    "0s",
    "5m",
    "auto",
    "high",
    "²",
    "-1",
    "\0",
]
ODD = [None, True, 0, -1, 2, 0.5, 1e308, 10**400, float("inf"), float("nan"), [], [[]], [0, "x"], {}, {"": 1}]
values = st.sampled_from(WORDS + ODD)
entries = values | st.dictionaries(st.sampled_from([*vars(Terms()), "Weight ", ""]), values, max_size=2)
policies = st.fixed_dictionaries({"default": entries}) | st.dictionaries(
    st.sampled_from(["users", "groups", "user"]), values | st.fixed_dictionaries({"one": entries}), max_size=2
)


@quick
@given(policies)
def test_a_policy_gives_terms_or_names_its_mistake(policy):
    try:
        parsed = parse_policy(policy)
    except ValueError as error:
        complaint = str(error)
    else:
        complaint, terms = "policy", parsed.terms(Terms(), "one", ["one"])
        assert terms.weight > 0
        assert terms.allows(0, "GPU-0") in (True, False)
    assert complaint.startswith("policy")


def test_any_value_of_any_setting_is_taken_or_named(tmp_path, monkeypatch):
    path = tmp_path / "jupyter_gpushare_config.json"
    monkeypatch.setattr("jupyter_gpushare.model.config.settings.settings_files", lambda: [path])

    @quick
    @given(st.sampled_from(sorted(GpuShare.class_trait_names(config=True))), values)
    def load(name, value):
        path.write_text(json.dumps({"GpuShare": {name: value}}))
        complaint = str(path)
        try:
            load_settings()
        except SetupError as error:
            complaint = str(error)
        assert (str(path) in complaint, "\n" in complaint) == (True, False)

    load()


@quick
@given(
    st.dictionaries(
        st.sampled_from(["--memory", "--tolerance", "--compute", "--mps"]), st.sampled_from(WORDS)
    )
)
def test_options_that_are_accepted_are_accepted_by_the_broker_too(words):
    parser = Parser("attach", "")
    options.add_attach_options(parser)
    with contextlib.suppress(UsageError):
        given = parser.parse([word for pair in words.items() for word in pair])
        asked = options.parse_attach_options(vars(given))
        limits = {"memory_cap": asked.memory, "tolerance": asked.tolerance, "compute_percent": asked.compute}
        request = Attach(KernelInfo("k", (), "low", True, **limits))
        assert request_decoder.decode(encode(request)) == request


@quick
@given(st.lists(st.sampled_from([*WORDS, " ", "\n", "\x1c", "FAULT", "Server 1 not found"])).map("".join))
def test_any_reply_of_the_mps_control_program(reply):
    with contextlib.suppress(MpsError):
        assert all(str(pid) in reply for pid in replies.parse_pids(reply))
    assert not replies.parse_is_faulted(reply) or "FAULT" in reply
    assert not replies.parse_terminated(reply) or reply.rstrip().endswith("0")
