# Sourced by `run` and `full`. Enters a temporary copy of the repository, and defines `stage`, `check` and `finish`.
cd "$(dirname "$0")/.."

temporary_directory=$(mktemp -d)
trap 'wait; rm -rf "$temporary_directory"' EXIT
failed_commands=()

stage() { printf '\n== %s (at %d s)\n' "$1" "$SECONDS"; }

# Runs a command and records its failure, so that one CI run reports every failing check.
check() { "$@" || failed_commands+=("$*"); }

# Exits with status 1 if any `check` failed.
finish() {
  stage "Done"
  if ((${#failed_commands[@]})); then
    printf 'Failed: %s\n' "${failed_commands[@]}"
    exit 1
  fi
}

# A copy of the tracked files, so that the README's command creates a new .venv and leaves any existing one unchanged.
git clone --quiet . "$temporary_directory/vcjax"
git diff HEAD --binary | git -C "$temporary_directory/vcjax" apply --allow-empty --index
[ -d ../shared ] && ln -s "$(realpath ../shared)" "$temporary_directory/shared"
cd "$temporary_directory/vcjax"
export VCJAX_CACHE="$temporary_directory/cache"
unset PYTHONDONTWRITEBYTECODE # otherwise every test process recompiles JAX's Python modules
