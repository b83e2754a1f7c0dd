"""Fresh Debian systems in folders, which see nothing of this machine but its kernel and its compiler cache."""

import shutil
import subprocess
from pathlib import Path

from harness import NOBODY, ROOT, Completed, Word, check

LONGEST_SECONDS = 3 * 3600
CLONE = "/root/sonde"
# Run in a mount namespace of its own, so that removing the folder can never reach what is mounted in it.
ENTER = """
root=$1 cache=$2 && shift 2
mount --bind "$root" "$root"
for folder in /proc /sys /dev; do mount --rbind "$folder" "$root$folder"; done
if [ -n "$cache" ]; then
    mkdir -p "$cache" "$root/root/.cache/ccache"
    mount --bind "$cache" "$root/root/.cache/ccache"
fi
exec chroot "$root" env -i HOME=/root LANG=C.UTF-8 PATH=/usr/local/bin:/usr/sbin:/usr/bin "$@"
"""


def apt_setting(name: str, default: str) -> str:
    return check("apt-config", "dump", "--format", "%v", name) or default


def mirror_of(label: str) -> str:
    return check("apt-get", "indextargets", "--format", "$(REPO_URI)", f"Label: {label}").split()[0]


def run_long(*words: Word) -> Completed:
    return subprocess.run(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
                          errors="backslashreplace", timeout=LONGEST_SECONDS, cwd="/")


def output_of(done: Completed) -> str:
    assert done.returncode == 0, done.stdout[-20000:]
    return done.stdout


class Root:
    def __init__(self, folder: Path, shares_cache: bool = False) -> None:
        self.folder = folder
        self.cache = check("ccache", "--get-config", "cache_dir").strip() if shares_cache else ""

    def bootstrap(self, suite: str, *packages: str) -> "Root":
        """Only apt and the essential packages, from the mirrors that this machine uses."""
        sources = [f"deb {mirror_of('Debian')} {suite} main"]
        if suite != "testing":
            sources.append(f"deb {mirror_of('Debian-Security')} {suite}-security main")
        output_of(run_long(
            "mmdebstrap", "--quiet", "--variant=apt", "--dpkgopt=force-unsafe-io",
            f"--aptopt=Acquire::Check-Valid-Until \"{apt_setting('Acquire::Check-Valid-Until', 'true')}\"",
            "--keyring=/usr/share/keyrings/debian-archive-keyring.gpg", *(f"--include={name}" for name in packages),
            suite, self.folder, *sources))
        return self

    def entry(self, script: str, as_nobody: bool = False) -> list[Word]:
        """The words that run a script inside."""
        drop = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"] if as_nobody else []
        return ["unshare", "--mount", "sh", "-ec", ENTER, "enter", self.folder, self.cache, *drop,
                "bash", "-ec", script]

    def shell(self, script: str, as_nobody: bool = False) -> str:
        return output_of(run_long(*self.entry(script, as_nobody)))

    def add(self, file: Path) -> str:
        shutil.copy(file, self.folder / "tmp")
        return f"/tmp/{file.name}"

    def clone_sonde(self) -> None:
        """What is committed, by a git URL."""
        check("git", "clone", "--quiet", "--bare", "--no-local", ROOT, self.folder / "srv/sonde.git")
        self.shell(f"git clone --quiet file:///srv/sonde.git {CLONE}")

    def installed_kilobytes(self) -> dict[str, int]:
        lines = self.shell("dpkg-query -W -f '${Package} ${Installed-Size}\\n'").splitlines()
        return {name: int(size) for name, size in map(str.split, lines)}
