"""On a real cluster of two worker processes."""

import os
import signal
import socket
import ssl
import time
from contextlib import suppress
from pathlib import Path

import dask
import distributed
import psutil
import pytest
import torch
from study_command import build_study_arguments, read_untimed_results
from synthetic import make_contrast_rows, make_cued_rows
from tiny import get_blocks
from typer.testing import CliRunner

import probeworthy as pw
from probeworthy.cli import app
from probeworthy.data import as_examples
from probeworthy.model import ActivationStore, Site, spread
from probeworthy.model.store import jobs, reading
from probeworthy.utils.cluster import clients

TEXTS = [row["text"] for row in make_contrast_rows()]


@pytest.fixture(scope="module")
def shared_client():
    def get_loopback_address(host, port, family):
        assert host == "127.0.0.1", "Dask was about to connect to an outside address"
        return host

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as on the workers, so that even the last bits agree
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(distributed.utils, "_get_ip", get_loopback_address)
        with pw.local_cluster(2, "cpu") as client:
            yield client
    torch.set_num_threads(threads)


@pytest.fixture
def client(shared_client):
    shared_client.wait_for_workers(2, timeout=120)  # one may be restarting
    return shared_client


@pytest.fixture
def cluster_model(model, client, monkeypatch):
    monkeypatch.setattr(jobs, "_MAX_COMPUTED_TOKENS", 100)
    return pw.load_model(model, client=client)


def read_states(model, root):
    requests = model.chat.render(as_examples(TEXTS), pw.Rendering())
    return torch.cat(list(ActivationStore(model, root).read(requests, [2])[2]))


def test_two_processes_fill_one_store_at_once(model, cluster_model, tmp_path):
    requests = model.chat.render(as_examples(TEXTS), pw.Rendering())

    def run(index):
        distributed.Event("ab"[index]).set()
        assert distributed.Event("ba"[index]).wait(120)
        return list(ActivationStore(cluster_model, tmp_path).read(requests, [2])[2])

    one, other = map(torch.cat, spread(cluster_model, run, range(2)))
    assert torch.equal(one, other)
    assert len(list(tmp_path.rglob("*.safetensors"))) == 1
    assert torch.equal(read_states(model, tmp_path), one)


def test_each_worker_loads_the_model_once(cluster_model):
    def count_calls(item):
        cluster_model.call_counts = getattr(cluster_model, "call_counts", 0) + 1
        return item, os.getpid(), cluster_model.call_counts

    items, processes, call_counts = zip(*spread(cluster_model, count_calls, range(20)), strict=True)
    assert items == tuple(range(20))
    assert os.getpid() not in processes
    assert call_counts.count(1) == len(set(processes))


def test_every_listening_socket_is_on_the_loopback(client):
    processes = [psutil.Process(), *map(psutil.Process, client.run(os.getpid).values())]
    sockets = [each for process in processes for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}


def test_every_process_rejects_a_client_without_the_certificate(client):
    def accepts_connection(address, context):
        port = int(address.rpartition(":")[2])
        tcp_socket = socket.create_connection(("127.0.0.1", port))
        with suppress(ssl.SSLError, ConnectionError), context.wrap_socket(tcp_socket) as connection:
            return bool(connection.recv(1))
        return False

    workers = client.scheduler_info()["workers"]
    addresses = [client.scheduler.address, *workers, *(each["nanny"] for each in workers.values())]
    assert [address.partition(":")[0] for address in addresses] == ["tls"] * 5
    context_without_certificate = ssl.create_default_context(cadata=client.security.tls_ca_file)
    context_without_certificate.check_hostname = False
    context_with_certificate = client.security.get_connection_args("client")["ssl_context"]
    assert all(accepts_connection(address, context_with_certificate) for address in addresses)
    assert not any(
        accepts_connection(address, context_without_certificate) for address in addresses
    )


def test_a_study_is_the_same_on_a_cluster(client, model_directory, tmp_path, monkeypatch):
    def run_study(*options):
        arguments = [*build_study_arguments(model_directory, tmp_path), *options]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return read_untimed_results(tmp_path)

    here = run_study()
    (tmp_path / "results.json").unlink()
    monkeypatch.setattr("probeworthy.search.resuming.minimize", None)  # only workers can search
    (tmp_path / "cert.pem").write_text(client.security.tls_client_cert)
    (tmp_path / "key.pem").write_text(client.security.tls_client_key)
    paths = {"cert": str(tmp_path / "cert.pem"), "key": str(tmp_path / "key.pem")}
    tls = {"ca-file": paths["cert"], "client.cert": paths["cert"], "client.key": paths["key"]}
    with dask.config.set({f"distributed.comm.tls.{key}": path for key, path in tls.items()}):
        assert run_study("--cluster", client.scheduler.address) == here


def test_an_audit_is_the_same_on_a_cluster(model, client):
    options = {"heads": ["hardened", "attention"], "layer": 0, "folds": 2}
    rows = [{"text": row["text"], "label": row["label"]} for row in make_cued_rows(30)]
    there, here = (
        pw.audit(rows, each, **options) for each in (pw.load_model(model, client=client), model)
    )
    assert there.results == here.results
    assert there.probe.score(TEXTS, model) == here.probe.score(TEXTS, model)


def test_a_model_that_workers_cannot_copy_is_refused(cluster_model, tmp_path):
    block = get_blocks(cluster_model.module)[0]
    hook = block.register_forward_hook(lambda _, args, out: out * 2)
    with hook, pytest.raises(pw.InputError, match="Hooks and switched"):
        read_states(cluster_model, tmp_path)
    block.mlp.up_proj.weight.data[3, 3] += 1
    with pytest.raises(pw.InputError, match="differs from this process's in weights"):
        read_states(cluster_model, tmp_path)
    assert not list(tmp_path.rglob("*.safetensors"))


def test_storage_that_is_not_shared_is_named(cluster_model, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "run_job", lambda *_: {Site(2): Path("only-on-the-worker")})
    with pytest.raises(pw.InputError, match="do not share this directory"):
        read_states(cluster_model, tmp_path)


def test_a_read_survives_a_killed_worker(model, cluster_model, tmp_path, monkeypatch):
    expected, run_job, driver = read_states(model, tmp_path / "here"), jobs.run_job, os.getpid()

    def run_job_or_die(*arguments):
        if len(list(tmp_path.glob("there/*/*/*.safetensors"))) >= 3 and os.getpid() != driver:
            try:
                (tmp_path / "killed").touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
            except FileExistsError:
                pass
        return run_job(*arguments)

    monkeypatch.setattr(reading, "run_job", run_job_or_die)
    assert torch.equal(read_states(cluster_model, tmp_path / "there"), expected)
    assert (tmp_path / "killed").exists()


def test_a_worker_that_loses_its_connection_is_restarted(client):
    def abort_connection(dask_scheduler):
        address, stream = next(iter(dask_scheduler.stream_comms.items()))
        stream.comm.abort()
        return address

    address = client.run_on_scheduler(abort_connection)
    deadline = time.monotonic() + 120
    while len(client.nthreads().keys() - {address}) < 2:
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_each_worker_gets_a_gpu_of_those_visible(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    assert (clients._assign_gpus(2, None), clients._assign_gpus(9, "cpu")) == (["5", "3"], [])
    with pytest.raises(pw.InputError, match="3 workers need a GPU each"):
        clients._assign_gpus(3, "cuda")
    with pytest.raises(pw.InputError, match="cannot also spread"):
        clients._assign_gpus(2, "auto")
