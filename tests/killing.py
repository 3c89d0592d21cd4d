import time

from tests import warm


def kill_once(pattern, folder, *arguments):
    """Runs a command, and kills it as soon as it has written a matching file."""
    process = warm.start(*arguments)
    try:
        while not any(folder.rglob(pattern)):
            assert process.poll() is None, "the command ended before it could be killed"
            time.sleep(0.02)
    finally:
        process.kill()
        process.wait()
