import shutil
import signal
import tempfile
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def workspace():
    """A folder for one command-line run. It is kept if the run fails."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="outpost-chaos-"))
    print(f"Logs are in {folder}, which is removed if all goes well", flush=True)
    yield folder
    shutil.rmtree(folder)
