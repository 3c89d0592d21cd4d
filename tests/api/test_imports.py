import subprocess
import sys


def test_validate_and_power_do_without_pytorch():
    program = "import sys; from grail.api import sample_size, validate; print(*sys.modules)"
    assert "torch" not in subprocess.check_output([sys.executable, "-c", program], text=True).split()
