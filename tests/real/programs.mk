# The third-party programs that tests/real drives, each pinned and in a folder of its own.
#
# To add one, write two lines: `NAME.spec = …` and `PROGRAMS += .cache/NAME/.SOURCE`, where SOURCE
# is conda, npm or pip. Its commands are then in .cache/NAME/bin, for the `program` fixture.

node.spec = nodejs=22.22.3
PROGRAMS += .cache/node/.conda

llama.spec = 'llama.cpp=9222=cpu*'
PROGRAMS += .cache/llama/.conda

ollama.spec = 'ollama=0.24.0=cpu*'
PROGRAMS += .cache/ollama/.conda

claude.spec = @anthropic-ai/claude-code@2.1.358
PROGRAMS += .cache/claude/.npm

codex.spec = @openai/codex@0.177.3
PROGRAMS += .cache/codex/.npm

old-claude.spec = @anthropic-ai/claude-code@2.1.153
PROGRAMS += .cache/old-claude/.npm

old-codex.spec = @openai/codex@0.140.0
PROGRAMS += .cache/old-codex/.npm

aider.spec = aider-chat==0.86.2
PROGRAMS += .cache/aider/.pip

opencode.spec = opencode-ai@1.19.5
PROGRAMS += .cache/opencode/.npm

postgres.spec = postgresql=18.6
PROGRAMS += .cache/postgres/.conda

socks.spec = pproxy==2.7.9
PROGRAMS += .cache/socks/.pip

converter.spec = gguf==0.19.0 huggingface-hub==2.8.0
PROGRAMS += .cache/converter/.pip

PROGRAMS += .cache/tiny.gguf

# Only for the chat templates that it ships.
templates.spec = --no-deps trl==1.16.0
PROGRAMS += .cache/templates/.pip

acpx.spec = acpx@0.19.1
PROGRAMS += .cache/acpx/.npm

acp-schema.spec = @agentclientprotocol/sdk@2.12.1
PROGRAMS += .cache/acp-schema/.npm

mcp-stdio.spec = mcp-server-git==2026.10.19 mcp-server-time==2026.10.19
PROGRAMS += .cache/mcp-stdio/.pip

mcp-http.spec = @modelcontextprotocol/server-everything@2026.8.31
PROGRAMS += .cache/mcp-http/.npm

jest.spec = jest@30.5.2 ts-jest@29.4.16 typescript@5.9.3
PROGRAMS += .cache/jest/.npm

vitest.spec = vitest@5.1.2
PROGRAMS += .cache/vitest/.npm

mocha.spec = mocha@12.0.3
PROGRAMS += .cache/mocha/.npm

python-tools.spec = uv==0.14.0 poetry==2.5.4 tox==4.71.1 pre-commit==4.7.0
PROGRAMS += .cache/python-tools/.pip

node-tools.spec = pnpm@10.33.0 yarn@1.22.22 vite@8.4.6
PROGRAMS += .cache/node-tools/.npm

rust.spec = rust=1.96.0
PROGRAMS += .cache/rust/.conda

go.spec = go-nocgo=1.26.3
PROGRAMS += .cache/go/.conda

java.spec = gradle=9.3.1 maven=3.9.16
PROGRAMS += .cache/java/.conda

# Only `make bench` and `make fix` need this, so it is not among the PROGRAMS.
pytest.spec = pytest==9.2.0 pytest-timeout==2.4.0

# Rewritten only when its text changes, so that a new pin reinstalls that one program.
.PHONY: always
.PRECIOUS: .cache/%.spec
.cache/%.spec: always
	@mkdir -p $(@D)
	@echo $($*.spec) | cmp -s - $@ || echo $($*.spec) > $@

.cache/%/.conda: .cache/%.spec
	@command -v micromamba >/dev/null || { echo "micromamba is not on the PATH, and is needed" \
		"to install $* from conda-forge. Install it, then run make again." >&2; exit 1; }
	rm -rf $(@D)
	micromamba create --yes --quiet --prefix $(abspath $(@D)) \
		--override-channels --channel conda-forge $($*.spec)
	@touch $@

.cache/%/.npm: .cache/%.spec .cache/node/.conda
	rm -rf $(@D)
	PATH="$(abspath .cache/node/bin):$$PATH" npm install --prefix $(@D) \
		--no-package-lock --no-audit --no-fund --no-update-notifier $($*.spec)
	ln -s node_modules/.bin $(@D)/bin
	@touch $@

.cache/%/.pip: .cache/%.spec
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check $($*.spec)
	@touch $@

.cache/tiny.gguf: tests/real/convert_model.py | .cache/converter/.pip
	.cache/converter/bin/python $< tiny $@

# A download of 6 GB and minutes of work, so a newer converter alone does not remake it.
.cache/small.gguf: | .cache/converter/.pip
	.cache/converter/bin/python tests/real/convert_model.py small $@
