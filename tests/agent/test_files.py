import os
import subprocess
import sys

from hostler.agent.files import remove_tree

# Root is never refused, so it has to become somebody else first.
AS_A_USER = """
import os
from pathlib import Path
from hostler.agent.files import remove_tree

if os.geteuid() == 0:
    os.setuid(65534)
Path("outside").mkdir()
Path("outside/file").touch(0o400)
Path("tree/locked/sealed").mkdir(parents=True)
Path("tree/locked/sealed/file").hardlink_to("outside/file")
Path("tree/locked/link").symlink_to("../../outside")
for name, mode in (("tree/locked/sealed", 0), ("tree/locked", 0o500), ("outside", 0o500)):
    Path(name).chmod(mode)
remove_tree(Path("tree"))
"""


def test_read_only_folders_are_removed_and_nothing_outside_is_changed(tmp_path):
    tmp_path.chmod(0o777)
    subprocess.run([sys.executable, "-c", AS_A_USER], cwd=tmp_path, check=True)
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")}
    assert modes == {"outside": 0o500, "file": 0o400}


def test_a_link_in_place_of_the_folder_is_not_followed(tmp_path):
    (tmp_path / "precious" / "work").mkdir(parents=True)
    (tmp_path / "tree").symlink_to(tmp_path / "precious")
    remove_tree(tmp_path / "tree")
    assert (tmp_path / "precious" / "work").is_dir()
    assert not os.path.lexists(tmp_path / "tree")
