"""The .deb, the tarball and the man pages. tests/install puts them on fresh systems."""

import gzip
import json
import os
import re
import shutil
import tempfile
from pathlib import Path

from guide import lessons
from harness import ROOT, SONDE, as_nobody, build, check, run, stated_calls
from helps import commands, examples_of, options_of

MANUAL = SONDE.parent / "man"
EPOCH = "1700000000"
MOST_BYTES = 10_000_000
REFERENCE = re.compile(r"sonde-[\w-]+\(\d\)")
RUNTIMES = {"libc.so.6", "libm.so.6", "libgcc_s.so.1", "libstdc++.so.6"}


def libraries_of(program: Path) -> dict[str, Path]:
    return {name: Path(path).resolve() for name, path in re.findall(r"(\S+) => (\S+)", check("ldd", program))}


def check_changelog(deb: str, doc: Path) -> None:
    notes = (ROOT / "CHANGELOG.md").read_text()
    assert gzip.decompress((doc / "NEWS.gz").read_bytes()).decode() == notes
    packed = (doc / "changelog.gz").read_bytes()
    assert packed[3:9] == bytes([0, 0, 0, 0, 0, 2])  # gzip's header has no name or time, and tells of level 9.
    text = gzip.decompress(packed).decode()
    assert max(map(len, text.splitlines())) <= 80

    parsed = run("dpkg-parsechangelog", "--file", "-", input=text)
    assert (parsed.returncode, parsed.stderr) == (0, "")
    fields = dict(re.findall(r"^(\w+): (.*)", parsed.stdout, re.MULTILINE))
    assert [fields["Source"], fields["Version"], fields["Maintainer"], fields["Timestamp"]] == [
        *check("dpkg-deb", "--show", "--showformat", r"${Package}\n${Version}\n${Maintainer}", deb).splitlines(), EPOCH]
    items = re.findall(r"^(?:###|-) (.*(?:\n  .*)*)", notes.split("\n## ")[1], re.MULTILINE)
    assert items
    for item in items:
        assert " ".join(re.sub(r"\[([^]]+)\]\(\S+?\)", r"\1", item).split()) in " ".join(text.split())


def check_deb(deb: str, folder: Path) -> None:
    check("dpkg-deb", "--raw-extract", deb, folder)
    files = {str(path.relative_to(folder)): path for path in (folder / "usr").rglob("*")
             if path.is_file() and not path.is_symlink()}
    assert (folder / "usr/share/doc/sonde/LICENSE").read_text() == (ROOT / "LICENSE").read_text()
    assert {"usr/bin/sonde", "usr/share/bash-completion/completions/sonde", "usr/share/zsh/vendor-completions/_sonde",
            "usr/share/man/man1/sonde.1.gz", "usr/share/man/man7/sonde-probes.7.gz", "usr/share/doc/sonde/copyright",
            "usr/share/doc/sonde/examples/profile.stp", "usr/share/doc/sonde/examples/shop.c",
            "usr/share/doc/sonde/docs/guide.md", "usr/share/doc/sonde/docs/flame.svg",
            "usr/share/man/man7/sonde-guide.7.gz",
            *(f"usr/share/man/man1/sonde-{command}.1.gz" for command in commands())} <= set(files)
    assert [name for name in files if not name.startswith("usr/share/")] == ["usr/bin/sonde"]
    assert len(check("md5sum", "--check", "DEBIAN/md5sums", cwd=folder).splitlines()) == len(files)
    for line in check("dpkg-deb", "--contents", deb).splitlines():
        assert re.match(r"(-rw-r--r--|[-d]rwxr-xr-x|lrwxrwxrwx) root/root ", line)

    check_changelog(deb, folder / "usr/share/doc/sonde")

    stated = int(check("dpkg-deb", "--field", deb, "Installed-Size")) * 1024
    assert sum(path.stat().st_size for path in files.values()) <= stated < MOST_BYTES

    program = files["usr/bin/sonde"]
    dynamic = check("readelf", "--dynamic", program)
    assert "PATH)" not in dynamic
    found = libraries_of(program)
    owners = {check("dpkg-query", "--search", f"*/{found[name].parent.name}/{found[name].name}").split(":")[0]
              for name in re.findall(r"NEEDED.*\[(lib.*)\]", dynamic)}
    assert owners == {entry.split()[0] for entry in check("dpkg-deb", "--field", deb, "Depends").split(",")}


def check_tarball(tarball: str, folder: Path) -> None:
    check("tar", "-C", folder, "-xf", tarball)
    top, = folder.glob("sonde-*/")
    moved = top.rename(folder / "moved here")
    link = folder / "link"
    link.symlink_to(moved / "bin/sonde")
    listing = check("ldd", moved / "bin/sonde")
    assert {name for name, path in re.findall(r"(\S+) => (.*) \(", listing) if str(moved) not in path} <= RUNTIMES
    assert (moved / "share/doc/sonde/licences/libelf1.gz").exists() and (moved / "share/man/man1/sonde.1").exists()

    program = shutil.copy(build("threads.c", "-O2"), folder)
    stated = stated_calls(check(link, "profile", "-o", "out.json", program, cwd=folder, **as_nobody()))
    counted = {row["name"]: row["calls"] for row in json.loads((folder / "out.json").read_text())["functions"]}
    assert stated and {name: counted[name] for name in stated} == stated


def test_the_deb_is_whole_and_small_and_the_tarball_runs_anywhere(public_folder: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        deb, tarball = check(ROOT / "packaging/make-packages", SONDE.parent, folder,
                             env={**os.environ, "SOURCE_DATE_EPOCH": EPOCH}).splitlines()
        check_deb(deb, Path(folder, "deb"))
        check_tarball(tarball, public_folder)


def rendered(page: Path) -> str:
    done = run("man", "--warnings", "--local-file", page, env={**os.environ, "LC_ALL": "C.UTF-8", "MANWIDTH": "2000"})
    assert (done.returncode, done.stderr) == (0, ""), page
    return " ".join(done.stdout.split())


def test_a_commands_man_page_has_its_options_and_examples() -> None:
    for command in commands():
        text = rendered(MANUAL / f"man1/sonde-{command}.1")
        options = [f"{', '.join(option.names)} {option.kind}" for option in options_of(command)]
        assert len(options) > 1 and examples_of(command)
        for wanted in (f"SYNOPSIS sonde {command} ", *options, *examples_of(command)):
            assert " ".join(wanted.split()) in text


def test_the_guides_man_page_can_be_pasted_from() -> None:
    text = rendered(MANUAL / "man7/sonde-guide.7")
    assert "flame graph of shop" not in text and "](" not in text
    for lesson in lessons():
        assert lesson.title in text
        for step in lesson.steps:
            assert " ".join(step.commands.split()) in text and " ".join(" ".join(step.shown).split()) in text


def test_man_pages_lose_no_code_of_the_docs_and_refer_only_to_each_other() -> None:
    pages = {f"{page.stem}({page.suffix[1:]})": page for page in MANUAL.glob("man*/*")}
    assert {"sonde(1)", *REFERENCE.findall(rendered(pages["sonde(1)"]))} == set(pages)
    for page in pages.values():
        source = ROOT / "docs" / f"{page.stem.removeprefix('sonde-')}.md"
        if not source.exists():
            continue
        text = rendered(page)
        assert set(REFERENCE.findall(text)) <= set(pages)
        prose = re.sub(r"(?m)(?s:```.*?```)|^\|.*\n\|[-:|]+$|\A.*", "", source.read_text())
        for code in re.findall(r"`([^`]+)`", prose):
            assert " ".join(code.replace("\\|", "|").split()) in text, page.name
