# Posts the report of kernels.yml as one comment, and updates that comment on later pushes.
# A pull request from a fork gets no token that can write. This workflow has one, so it never runs that request's code.
name: kernels comment

on:
  workflow_run:
    workflows: [kernels]
    types: [completed]

permissions:
  actions: read
  pull-requests: write

concurrency:
  group: kernels-comment-${{ github.event.workflow_run.head_repository.full_name }}-${{ github.event.workflow_run.head_branch }}

jobs:
  comment:
    # A job that runs out of time concludes as cancelled. So does one that a later push ends, whose report is stale.
    if: >-
      github.event.workflow_run.event == 'pull_request' &&
      contains(fromJSON('["success", "failure", "cancelled", "timed_out"]'), github.event.workflow_run.conclusion)
    runs-on: ubuntu-latest
    timeout-minutes: 5
    steps:
      # There is none if a side did not build, or the time ran out.
      - uses: actions/download-artifact@v8
        continue-on-error: true
        with:
          name: kernels-report
          path: report
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
      - name: Post the comment
        shell: bash
        env:
          GH_TOKEN: ${{ github.token }}
          BRANCH: ${{ github.event.workflow_run.head_repository.owner.login }}:${{ github.event.workflow_run.head_branch }}
          COMMIT: ${{ github.event.workflow_run.head_sha }}
          RUN_URL: ${{ github.event.workflow_run.html_url }}
        run: |
          export MARKER='<!-- transforms_bench kernels -->'
          repository=$GITHUB_API_URL/repos/$GITHUB_REPOSITORY
          {
            printf '%s\n\n' "$MARKER"
            if [[ -s report/comment.md ]]; then cat report/comment.md; else echo "The run gave no report."; fi
            printf '\nFor %s, from [this run](%s).\n' "$COMMIT" "$RUN_URL"
          } >body.md
          # The event names no pull request from a fork, and the artifact could name anyone's. So GitHub is asked.
          # Nothing is found once a later push has made this report stale.
          numbers=$(gh api --method GET "$repository/pulls" --raw-field "head=$BRANCH" \
            --jq '.[] | select(.head.sha == env.COMMIT) | .number')
          for number in $numbers; do
            earlier=$(gh api --paginate "$repository/issues/$number/comments" \
              --jq '.[] | select(.user.login == "github-actions[bot]" and (.body | startswith(env.MARKER))) | .id')
            if [[ $earlier ]]; then
              gh api --silent --method PATCH "$repository/issues/comments/${earlier%%$'\n'*}" --field body=@body.md
            else
              gh api --silent --method POST "$repository/issues/$number/comments" --field body=@body.md
            fi
          done
