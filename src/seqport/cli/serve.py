"""`seqport serve`: a model behind an HTTP API, with a page to try it on."""

import argparse
import logging
import os
import re

from seqport import hub, redaction
from seqport.api.summarizer import Summarizer
from seqport.cli import model_flags
from seqport.errors import UsageError
from seqport.faithfulness import BY_LANGUAGE
from seqport.remote import is_remote

logger = logging.getLogger(__name__)

HELP = "Serve a model over HTTP, with OpenAI's chat API too, and a page to try it on."
KEY_VARIABLE = "SEQPORT_API_KEY"
_BATCH_SIZE = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("model", help="A run's output folder, an export, or a model on the hub.")
    flag("--host", default="127.0.0.1", help="The address to listen on. By default, only this machine can connect.")
    flag("--port", type=int, default=8000, help="Default: 8000. With 0, a free port is chosen and printed.")
    access = parser.add_mutually_exclusive_group()
    access.add_argument("--api_key", help=f"The key that clients must send. {KEY_VARIABLE} keeps it out of `ps`.")
    access.add_argument("--no_api_key", action="store_true", help="Let anyone who can reach the server use it.")
    flag("--cite", action="store_true", help="Add citations to each summary, unless its request says otherwise.")
    model_flags.add(parser, _BATCH_SIZE)


def run(args: argparse.Namespace) -> None:
    settings, key = model_flags.settings(args), _api_key(args)
    if is_remote(args.model):
        raise UsageError(f"{args.model} is served already, by another server. Give a model that runs here.")
    if args.faithfulness_model == BY_LANGUAGE or (args.rerank and not args.faithfulness_model):
        raise UsageError(
            "A server cannot choose a judge by the language of texts that have yet to come. "
            "Name one with --faithfulness_model, such as google/flan-t5-base for English."
        )
    if not 0 <= args.port < 2**16:
        raise UsageError(f"--port must lie between 0 and 65535, not {args.port}.")
    try:
        from seqport import serving
        from seqport.serving.access import Access, is_loopback
    except ModuleNotFoundError as error:
        raise UsageError(f'Serving needs {error.name}. Install it with: pip install ".[serve]"') from None
    if not (is_loopback(args.host) or key or args.no_api_key):
        raise UsageError(
            f"Other machines could reach --host {args.host or repr('')}. Set {KEY_VARIABLE} or pass --api_key, "
            "or pass --no_api_key to let anyone use the server."
        )

    def load() -> serving.Served:
        summarizer = Summarizer(args.model, preprocess=args.preprocess, **settings)
        if summarizer.task.image_column:
            raise UsageError(f"{args.model} was tuned on images, and the server takes only text.")
        judge = model_flags.judge(args, summarizer)
        return serving.Served(hub.shown_name(args.model), summarizer, judge, args.rerank or 1, args.cite)

    with serving.listen(args.host, args.port) as listener:
        host, port = listener.getsockname()[:2]
        address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        logger.info("Loading %s for %s", args.model, address)
        serving.serve(listener, Access(key, args.no_api_key), load, lambda: logger.info("Ready at %s", address))


def _api_key(args: argparse.Namespace) -> str | None:
    key = os.environ.get(KEY_VARIABLE) if args.api_key is None and not args.no_api_key else args.api_key
    redaction.learn(key)
    if key is not None and not re.fullmatch("[!-~]+", key := key.strip()):
        raise UsageError("The API key is empty, or has a space or a character beyond ASCII. Choose another.")
    return key
