# Sourced by bench and test: makes or reuses .venv. All of its output goes to standard error.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
python=$root/.venv/bin/python

find_python() {
    local candidate
    for candidate in ${PYTHON:+"$PYTHON"} python3 python python3.1{4,3,2,1,0}; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "error: no Python 3.10 or newer on PATH. Install one, or name it with PYTHON=/path/to/python." >&2
    return 2
}

# ensure_venv [EXTRAS]: installs again only when pyproject.toml has changed or the checkout has moved.
ensure_venv() {
    local extras=${1:-} wanted base
    wanted="$root $(cksum <"$root/pyproject.toml")"
    if ! "$python" -c 'import pip' 2>/dev/null; then
        base=$(find_python) || exit 2
        echo "Making $root/.venv" >&2
        if ! "$base" -m venv --clear "$root/.venv" >&2; then
            echo "error: $base cannot make a virtual environment. On Debian or Ubuntu, install python3-venv." >&2
            exit 2
        fi
    fi
    if [[ $(cat "$root/.venv/installed$extras" 2>/dev/null) != "$wanted" ]]; then
        echo "Installing into $root/.venv; torch makes this take a few minutes the first time" >&2
        if ! (cd "$root" && "$python" -m pip install --disable-pip-version-check --editable ".${extras:+[$extras]}" >&2 </dev/null); then
            echo "error: pip could not install the requirements. Mend what it says above, and run this again." >&2
            exit 2
        fi
        echo "$wanted" | tee "$root/.venv/installed" >"$root/.venv/installed$extras"
    fi
}
