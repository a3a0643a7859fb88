name: Policy

on:
  pull_request:
    types: [opened, reopened, synchronize, labeled, unlabeled]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
    # This is the pull request merged into its base, which is therefore HEAD^.
    - uses: actions/checkout@v6
      with:
        fetch-depth: 2
    # Set the repository variable TOOLREMIT_REPOSITORY to your copy of Toolremit, as OWNER/NAME.
    # If that is private, set the secret TOOLREMIT_TOKEN to a token that can read it.
    - uses: actions/checkout@v6
      with:
        repository: ${{ vars.TOOLREMIT_REPOSITORY }}
        token: ${{ secrets.TOOLREMIT_TOKEN || github.token }}
        path: .toolremit
    - uses: actions/setup-go@v6
      with:
        go-version-file: .toolremit/go.mod
        cache-dependency-path: .toolremit/go.sum
    - run: go install -C .toolremit ./cmd/remit
    # Only the run that the label starts may widen access, so a later push needs the label again.
    - run: ./check.sh HEAD^ --fail-on-widen="$GUARD" >>"$GITHUB_STEP_SUMMARY"
      env:
        GUARD: ${{ github.event.action != 'labeled' || github.event.label.name != 'widens-access' }}
