"""Downloads, against a stand-in for the Hugging Face Hub on the loopback interface."""

import hashlib
import json
import logging
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import constants, utils
from safetensors.numpy import save

from mptrain.errors import InputError
from mptrain.net.backbones.families import open_backbone
from mptrain.net.backbones.hub import HubUnreachable
from mptrain.net.backbones.sentences import FILES
from tests.data.images.making import resnet_tensors
from tests.net.backbones.examples import bert, dinov2

NAME = "someone/tiny"
OLD = "a" * 40
NEW = "b" * 40


def files(mean, licence):
    config = {"architecture": "resnet18", "pretrained_cfg": {"mean": [mean] * 3}}
    return {
        "config.json": json.dumps(config).encode(),
        "README.md": f"---\nlicense: {licence}\n---\n".encode(),
        "model.safetensors": save(resnet_tensors(), {"mean": str(mean)}),
    }


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        revision, file = self.path.partition("/resolve/")[2].split("/", 1)
        commit = hub.refs.get(revision, revision)
        hub.asked.append(file)
        hub.refs |= hub.moves.pop(file, {})
        status, code = hub.refusals.get(file, (200, ""))
        if commit not in hub.commits:
            status, code = 404, "RevisionNotFound"
        body = hub.commits[commit].get(file, b"") if status == 200 else b""
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """`refusals` gives a file's status and error code; `moves` changes refs once it is asked."""
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.commits = {OLD: files(0.25, "mit"), NEW: files(0.5, "apache-2.0")}
    server.refs = {"main": OLD, "v2": NEW}
    server.asked = []
    server.refusals = {}
    server.moves = {}
    address = f"http://127.0.0.1:{server.server_port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def facts(name=NAME):
    backbone = open_backbone(name)
    return backbone.input.mean[0], backbone.origin.licence, backbone.checkpoint.path.parent.name


def test_a_download_is_announced_once_with_its_size_and_licence(hub, caplog):
    caplog.set_level(logging.INFO, "mptrain")
    facts()
    facts()
    assert caplog.messages == [f"downloading {NAME} (1 MB, licence: mit)"]


def test_a_familys_further_files_come_with_it_and_only_a_404_means_none(hub, tmp_path):
    folder = dinov2.write(tmp_path / "made")
    hub.commits[OLD] = hub.commits[NEW] = {p.name: p.read_bytes() for p in folder.iterdir()}
    hub.refusals = {"preprocessor_config.json": (400, "")}
    with pytest.raises(InputError, match="cannot download"):
        open_backbone(NAME)
    assert "model.safetensors" not in hub.asked
    hub.refusals = {}
    assert open_backbone(NAME).input.size == (56, 56)
    hub.refusals = {"preprocessor_config.json": (404, "EntryNotFound")}
    assert open_backbone(f"{NAME}@v2").input.size == (98, 98)
    hub.asked.clear()
    assert open_backbone(f"{NAME}@{NEW}").input.size == (98, 98) and not hub.asked


def test_all_files_are_of_one_commit_though_main_moves(hub):
    hub.moves = {"README.md": {"main": NEW}}
    assert facts() == (0.25, "mit", OLD)


def test_a_failed_download_is_not_mixed_with_a_later_upload(hub):
    hub.refusals = {"model.safetensors": (403, "")}
    with pytest.raises(InputError, match="cannot download"):
        open_backbone(NAME)
    hub.refusals = {}
    hub.refs["main"] = NEW
    assert facts() == facts() == (0.5, "apache-2.0", NEW)


def test_a_cached_model_stays_until_a_revision_is_named(hub):
    assert facts()[2] == OLD
    hub.refs["main"] = NEW
    hub.asked.clear()
    assert facts()[2] == facts(f"{NAME}@{OLD}")[2] == OLD and not hub.asked
    assert facts(f"{NAME}@v2")[2] == NEW and facts()[2] == OLD
    assert facts(f"{NAME}@main") == facts() == (0.5, "apache-2.0", NEW)


@pytest.mark.parametrize("refusal", [(403, ""), (404, "EntryNotFound"), (401, "GatedRepo")])
def test_the_card_is_optional(hub, refusal):
    hub.refusals = {"README.md": refusal}
    assert facts() == (0.25, None, OLD)


@pytest.mark.parametrize(
    ("name", "refusals", "cause"),
    [
        (NAME, {"config.json": (401, "GatedRepo")}, "accept its terms .* hf auth login"),
        (NAME, {"model.safetensors": (403, "GatedRepo")}, "it is gated"),
        (NAME, {"config.json": (404, "RepoNotFound")}, "no public model of that name"),
        (NAME, {"config.json": (403, "")}, "refuses to send its config.json"),
        (NAME, {"model.safetensors": (404, "EntryNotFound")}, "it has no model.safetensors"),
        (f"{NAME}@v9", {}, "no such branch, tag or commit"),
    ],
)
def test_each_refusal_has_its_own_cause(hub, name, refusals, cause):
    hub.refusals = refusals
    with pytest.raises(InputError, match=cause) as caught:
        open_backbone(name)
    assert not isinstance(caught.value, HubUnreachable)


def test_another_architecture_is_refused_before_its_weights_are_fetched(hub):
    hub.commits[OLD]["config.json"] = b'{"architecture": "resnetblur18"}'
    with pytest.raises(InputError, match="is a 'resnetblur18'"):
        open_backbone(NAME)
    assert "model.safetensors" not in hub.asked


def test_being_offline_is_told_from_a_refusal(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(HubUnreachable):
        open_backbone(NAME)


def test_the_clients_log_and_progress_bars_are_left_as_they_were(hub, caplog):
    caplog.set_level(logging.WARNING, "mptrain")
    caplog.set_level(logging.INFO, "huggingface_hub")
    were_disabled = utils.are_progress_bars_disabled()
    open_backbone(NAME)
    assert utils.logging.get_verbosity() == logging.INFO
    assert utils.are_progress_bars_disabled() == were_disabled


def serve_bert(hub, folder, code):
    """Puts a tiny BERT on the Hub, which answers with that error code for the files it lacks."""
    bert.write(folder)
    paths = (path for path in folder.rglob("*") if path.is_file())
    hub.commits[OLD] = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
    hub.refusals = {file: (404, code) for file in FILES if file not in hub.commits[OLD]}


@pytest.mark.parametrize("code", ["EntryNotFound", ""])
def test_a_sentence_encoder_comes_with_its_files(hub, tmp_path, monkeypatch, code):
    serve_bert(hub, tmp_path / "source", code)
    for is_offline in (False, True):
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", is_offline)
        backbone = open_backbone(NAME)
        assert backbone.input.max_tokens == bert.MAX_TOKENS and "unit" in backbone.layers


def test_offline_a_copy_that_may_lack_its_pooling_is_refused(hub, tmp_path, monkeypatch):
    serve_bert(hub, tmp_path / "source", "EntryNotFound")
    open_backbone(NAME).checkpoint.path.with_name("modules.json").unlink()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(HubUnreachable):
        open_backbone(NAME)
