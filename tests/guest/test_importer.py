import marshal
import traceback
import zipfile
from importlib.util import module_from_spec, source_hash
from zipimport import zipimporter

import pytest

from hostler.guest.importer import BYTECODE, Importer

SOURCE = b"origin = 'the source'\ndef fail():\n    raise ValueError('a line to quote')\n"
CODE = compile("origin = 'the bytecode'", "", "exec")


def load(folder):
    with zipfile.ZipFile(folder / "guest.pyz", "w") as bundle:
        bundle.writestr("hostler/guest/sample.py", SOURCE)
    importer = Importer(zipimporter(str(folder / "guest.pyz")))
    module = module_from_spec(importer.find_spec("hostler.guest.sample"))
    importer.exec_module(module)
    return module


@pytest.mark.parametrize(
    ("name", "content", "origin"),
    [
        (BYTECODE, marshal.dumps({source_hash(SOURCE): CODE}), "the bytecode"),
        (BYTECODE, marshal.dumps({source_hash(SOURCE + b"#"): CODE}), "the source"),
        (BYTECODE, marshal.dumps({source_hash(SOURCE): CODE})[:-9], "the source"),
        ("guest-00000d0a.bytecode", marshal.dumps({source_hash(SOURCE): CODE}), "the source"),
    ],
    ids=["matching", "another release's", "torn", "another Python's"],
)
def test_bytecode_is_used_only_if_it_is_of_this_source_and_python(tmp_path, name, content, origin):
    (tmp_path / name).write_bytes(content)
    assert load(tmp_path).origin == origin


def test_a_traceback_quotes_the_bundles_lines(tmp_path):
    with pytest.raises(ValueError, match="to quote") as caught:
        load(tmp_path).fail()
    assert "raise ValueError('a line" in traceback.format_tb(caught.tb)[-1]
