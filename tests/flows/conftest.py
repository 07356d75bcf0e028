import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from PIL import ExifTags, Image

from unsal.cli.commands import app
from unsal.storage.digests import compute_file_digest
from unsal.storage.images.png import encode_png
from unsal.storage.outputs.corrections import CorrectionStore
from unsal.storage.outputs.mask_directory import MaskDirectory
from unsal.storage.outputs.paths import assign_output_names
from unsal.storage.run_records import RunRecord
from unsal.storage.store.labels import PHOTO_COLUMNS, LabelStore, PhotoEntry
from unsal.storage.store.rounds import RoundStore
from unsal.storage.workspace import Workspace


class ProcessTree(psutil.Popen):
    """A program of this environment and its descendants, which are all killed on exit from the `with` block.

    Start a server with port 0 and call `wait_for_port`: a port chosen beforehand may be taken by another process.
    """

    def __init__(self, program, *arguments, **options):
        command = [Path(sys.executable).with_name(program), *map(str, arguments)]
        super().__init__(command, start_new_session=True, **options)

    def __exit__(self, *exception_info):
        for process in self.list_processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        super().__exit__(*exception_info)

    def list_processes(self):
        with suppress(psutil.NoSuchProcess):
            return [self, *self.children(recursive=True)]
        return []

    def list_listeners(self):
        addresses = set()
        for process in self.list_processes():
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # either, for a process that is exiting
                addresses |= {item.laddr for item in process.net_connections("all") if item.status == "LISTEN"}
        return addresses

    def wait_until(self, condition, timeout=600):
        deadline = time.monotonic() + timeout
        while not (result := condition()):
            assert self.poll() is None, f"{self.args} has exited"
            assert time.monotonic() < deadline, f"{self.args} has timed out"
            time.sleep(0.2)
        return result

    def wait_for_port(self):
        (address,) = self.wait_until(self.list_listeners)
        return address.port


@pytest.fixture(scope="session")
def start_process():
    return ProcessTree


@pytest.fixture
def closed_port():
    """A port on 127.0.0.1 that refuses connections. It stays bound, so no other process can listen on it."""
    with socket.socket() as reservation:
        reservation.bind(("127.0.0.1", 0))
        yield reservation.getsockname()[1]


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """A self-signed certificate for 127.0.0.1 and its key, as two paths, made as in docs/how-to/deployments.md."""
    directory = tmp_path_factory.mktemp("certificate")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -days 365 -subj /CN=unsal -keyout key.pem -out cert.pem"
    subprocess.run([*command.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=directory, check=True)
    return str(directory / "cert.pem"), str(directory / "key.pem")


@pytest.fixture(scope="session")
def prefect_server(certificate, tmp_path_factory):
    """A real Prefect server with a password and a private certificate. Yields the variables that a client needs."""
    password, (certificate_file, key_file) = f"unsal:{os.urandom(8).hex()}", certificate
    environment = os.environ | {
        "PREFECT_HOME": str(tmp_path_factory.mktemp("prefect")),
        "PREFECT_SERVER_API_AUTH_STRING": password,
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
        "PREFECT_SERVER_UI_ENABLED": "false",
        "PREFECT__SERVER_WEBSERVER_ONLY": "1",
    }
    command = "uvicorn --factory prefect.server.api.server:create_app --host 127.0.0.1 --port 0 --log-level warning"
    tls_options = "--ssl-certfile", certificate_file, "--ssl-keyfile", key_file
    with ProcessTree(*command.split(), *tls_options, env=environment) as server:
        yield {
            "PREFECT_API_URL": f"https://127.0.0.1:{server.wait_for_port()}/api",
            "PREFECT_API_AUTH_STRING": password,
            "PREFECT_API_SSL_CERT_FILE": certificate_file,
        }


@pytest.fixture(scope="session")
def prefect_api(prefect_server):
    """Sends flows that are called in this process to `prefect_server`. Yields the environment for other processes."""
    from prefect import settings

    with settings.temporary_settings({getattr(settings, name): value for name, value in prefect_server.items()}):
        yield os.environ | prefect_server


@pytest.fixture
def tiny_paper():
    """Preset `paper`, at a size that trains in a second."""
    settings = {"backbone": "resnet18.a1_in1k", "size": 48, "output_stride": 16, "rounds": 2, "epochs": 2, "batch": 4}
    return {"preset": "paper", "settings": settings | {"workers": 1}}


def draw_shapes():
    """Return masks of shape (40, 60) that are hard for polygons, by photo name."""
    names = ("ring.jpg", "cats/ring.jpg", "thin é #1+.jpg", "small.png", "small.webp", "rotated.jpg", "empty.jpg")
    masks = {name: np.zeros((40, 60), bool) for name in names}
    for index, value in enumerate((True, False, True, False)):  # nested holes
        masks["ring.jpg"][4 * index : 40 - 4 * index, 5 * index : 60 - 5 * index] = value
    masks["cats/ring.jpg"][5:30, 10:50], masks["cats/ring.jpg"][10:20, 20:30] = True, False
    masks["thin é #1+.jpg"][:, :40] = np.eye(40)
    masks["thin é #1+.jpg"][20, 30:] = True
    masks["small.png"][-1, -1] = masks["small.png"][3:5, 3:5] = masks["small.webp"][10, 10:12] = True
    masks["rotated.jpg"][:12, :25] = True
    return masks


@pytest.fixture(scope="session")
def shapes_template(tmp_path_factory):
    """A directory with the photos, the store and the masks of `shapes`."""
    root = tmp_path_factory.mktemp("shapes")
    masks, photo_directory, entries = draw_shapes(), root / "my photos", []
    for name, mask in masks.items():
        pixels = np.random.default_rng(len(entries)).integers(0, 100, (*mask.shape, 3), np.uint8)
        pixels[mask] = 255, 0, 0
        exif = Image.Exif()
        if name == "rotated.jpg":
            pixels, exif[ExifTags.Base.Orientation] = np.rot90(pixels), 6
        (path := photo_directory / name).parent.mkdir(exist_ok=True)
        Image.fromarray(pixels).save(path, exif=exif)
        entries.append(PhotoEntry(compute_file_digest(path), name, "train", *mask.shape))
    workspace = Workspace.from_path(root / "shapes")
    LabelStore.open_or_create(workspace.store, 8, ("rbd",), "test").assign_rows(entries)
    RoundStore.create(
        workspace.store, "run", {key: [getattr(entry, key) for entry in entries] for key in PHOTO_COLUMNS}
    )
    directory = MaskDirectory(workspace.masks / "run", CorrectionStore(workspace.corrections))
    mask_names = assign_output_names(masks)
    directory.start_update({mask_names[entry.image]: (entry.image, entry.digest) for entry in entries}, "model")
    for entry in entries:
        tags = {"Source": entry.digest, "Maker": "model", "Confidence": "0.5", "Area": "0.1"}
        directory.add_mask(mask_names[entry.image], encode_png(masks[entry.image] * np.uint8(255), tags), tags)
    directory.finish_update()
    return root


@pytest.fixture
def shapes(shapes_template, tmp_path):
    """A finished run whose masks are `draw_shapes()`. In each photo the foreground is red."""
    shutil.copytree(shapes_template, tmp_path, dirs_exist_ok=True)
    masks, photo_directory, workspace = draw_shapes(), tmp_path / "my photos", Workspace.from_path(tmp_path / "shapes")
    fields = {"method": "rounds", "settings": {"seed": 0}, "fingerprint": "", "finished": datetime.now(UTC)}
    RunRecord(name="run", photo_directory=str(photo_directory), **fields).save(workspace)

    def run_command(*arguments):
        app([*map(str, arguments), "-w", str(workspace.root)], standalone_mode=False)

    digests = {name: compute_file_digest(photo_directory / name) for name in masks}
    return SimpleNamespace(
        workspace=workspace, photo_directory=photo_directory, masks=masks, digests=digests, run_command=run_command
    )
