# Sourced by `run` and `test`: `prepare_venv EXTRAS` leaves an up-to-date .venv in "$root".
prepare_venv() {
    local stamp="$root/.venv/installed$1"
    [ "$stamp" -nt "$root/pyproject.toml" ] && return
    if [ ! -x "$root/.venv/bin/pip" ]; then
        local python
        for python in python3 python3.14 python3.13 python3.12 python3.11 ""; do
            [ -n "$python" ] || { echo "recentd needs Python 3.11 or later on PATH" >&2; exit 1; }
            "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
        done
        "$python" -m venv "$root/.venv"
    fi
    echo "Installing recentd$1 into .venv ..." >&2
    "$root/.venv/bin/pip" install --quiet --disable-pip-version-check --editable "$root$1" >&2
    touch "$stamp"
}
