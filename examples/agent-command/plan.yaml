# Another maker's coding agent, unchanged, under the stop rule: mini-swe-agent mends a function whose test fails.
# It needs `mini` on PATH (uv tool install mini-swe-agent) and OPENAI_API_KEY. In a copy of this folder:
#   haltline run
name: durations
providers:
  # mini-swe-agent speaks Chat Completions.
  chat: {api: openai, dialect: openai, base_url: "https://api.openai.com/v1", key_env: OPENAI_API_KEY}
roles:
  engineer:
    model: chat/gpt-5.4-mini
    max_turns: 30
    agent:
      command:
        - sh
        - -ec
        - |
          export OPENAI_BASE_URL="$HALTLINE_BASE_URL" OPENAI_API_KEY="$HALTLINE_API_KEY"
          # Ask no set-up questions, fetch no price list, and leave the counting of costs to haltline.
          export MSWEA_CONFIGURED=1 LITELLM_LOCAL_MODEL_COST_MAP=True MSWEA_COST_TRACKING=ignore_errors
          # Standard output becomes the unit's summary, so mini's log goes to standard error.
          mini --yolo --exit-immediately --cost-limit 0 \
            --model "openai/$HALTLINE_MODEL" --task "$(cat "$HALTLINE_PROMPT")" >&2
          echo "mini-swe-agent submitted its change."
budget: {requests: 30}
briefs:
  - id: mend
    role: engineer
    task: seconds("1h30m15s") raises a ValueError. Make it read durations of several parts.
    allowed_files: [durations.py]
    verify: python3 -m unittest -q
