# Gates a pull request to torchvision. Copy it, with kernels-comment.yml, into .github/workflows/.
# It runs the pull request's code, so it may only read. The other workflow posts its report.
name: kernels

on:
  pull_request:
    paths: ["torchvision/**", ".github/workflows/kernels.yml"]

permissions:
  contents: read

concurrency:
  group: kernels-${{ github.event.pull_request.number }}
  cancel-in-progress: true

env:
  # Set these two. Each is what follows `pip install`. TORCH must be the one that your branch is paired with: for
  # torchvision's main branch that is the nightly, `--pre torch --index-url` and the address of PyTorch's nightlies.
  BENCH: git+https://github.com/OWNER/transforms_bench
  TORCH: torch

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      # This is the pull request merged into its base, so its first parent is the base that it was merged into.
      - uses: actions/checkout@v5
        with:
          path: change
          fetch-depth: 2
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Choose the builds
        run: |
          if git -C change diff --name-only HEAD^1 HEAD | grep -E '^setup.py$|\.(c|cc|cpp|cxx|h|hpp|cu|cuh|mm|pyx|pxd|pxi|rs|f90)$'; then
            git -C change worktree add ../base HEAD^1
            echo "SIDES=base change" >>"$GITHUB_ENV"
          else
            echo "SIDES=change" >>"$GITHUB_ENV"
          fi
      - name: Build
        run: |
          sudo apt-get update
          sudo apt-get install --yes libjpeg-turbo8-dev libpng-dev
          read -ra torch <<<"$TORCH"
          python -m pip install uv
          # Both sides get the same torch, also if a nightly comes out between them.
          touch pinned.txt
          # uv links each environment to one copy of torch, which the runner's disk has room for.
          for side in $SIDES; do
            uv venv "envs/$side"
            uv pip install --python "envs/$side" --constraint pinned.txt "${torch[@]}"
            uv pip freeze --python "envs/$side" >pinned.txt
            uv pip install --python "envs/$side" numpy pillow pycocotools setuptools wheel ninja
            PATH="$PWD/envs/$side/bin:$PATH" uv pip install --python "envs/$side" --no-build-isolation --no-deps -e "./$side"
            # This fails where torchvision does not fit that torch.
            "envs/$side/bin/python" -c 'import torchvision'
          done
          uv venv envs/bench
          uv pip install --python envs/bench "$BENCH"
      - name: Compare them
        run: |
          mkdir report
          cd change
          sides=(--python base=../envs/base --python change=../envs/change)
          # Where only Python files have changed, one build serves both sides.
          if [ "$SIDES" = change ]; then sides=(--python change=../envs/change --against HEAD^1); fi
          status=0
          ../envs/bench/bin/transforms-bench kernels "${sides[@]}" \
            --fail-on-regression --format markdown --output ../report/result.json >../report/comment.md || status=$?
          cat ../report/comment.md >>"$GITHUB_STEP_SUMMARY"
          exit "$status"
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: kernels-report
          path: report/
          overwrite: true
