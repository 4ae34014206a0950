"""A real Ollama on loopback, which is given the tests' own GGUF and contacts nobody."""

import os
import subprocess
from contextlib import contextmanager, suppress
from urllib.request import urlopen

import psutil

from tests.support.servers import free_port, wait_for

# ChatML, as SmolLM2 has it. A last assistant turn is left open.
_MODELFILE = '''FROM {gguf}
TEMPLATE """{{{{- range $i, $turn := .Messages }}}}<|im_start|>{{{{ .Role }}}}
{{{{ .Content }}}}
{{{{- if ne (len (slice $.Messages $i)) 1 }}}}<|im_end|>
{{{{ else if ne .Role "assistant" }}}}<|im_end|>
<|im_start|>assistant
{{{{ end }}}}
{{{{- end }}}}"""
'''


@contextmanager
def ollama_server(gguf_path, home, context_tokens):
    """Yields the base URL, once the model is there under the name `smol`."""
    host = f"127.0.0.1:{free_port()}"
    environment = os.environ | {
        "HOME": str(home),
        "OLLAMA_HOST": host,
        "OLLAMA_MODELS": str(home / "models"),
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_CONTEXT_LENGTH": str(context_tokens),
    }
    (home / "Modelfile").write_text(_MODELFILE.format(gguf=gguf_path))
    with open(log := home / "ollama.log", "w") as output:
        server = psutil.Popen(["ollama", "serve"], env=environment, stdout=output, stderr=output)
    try:
        wait_for(lambda: _is_ready(host) or server.poll() is not None)
        assert server.poll() is None, log.read_text()
        subprocess.run(["ollama", "create", "smol"], cwd=home, env=environment, capture_output=True, check=True)
        yield f"http://{host}/v1"
    finally:
        for process in [server, *server.children(recursive=True)] if server.poll() is None else []:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        server.wait()


def _is_ready(host):
    with suppress(OSError), urlopen(f"http://{host}/api/version", timeout=5):
        return True
    return False
