import typer


def info() -> None:
    """Show the backends, instruction set and threads in use."""
    import torch

    import pyvox
    from pyvox import native
    from pyvox.ops.backends import available_backends

    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    typer.echo(f"pyvox {pyvox.__version__}, torch {torch.__version__}")
    typer.echo(f"backends: {', '.join(available_backends())}")
    typer.echo(f"instruction set: {native.instruction_set()} (of {', '.join(native.instruction_sets())})")
    typer.echo(f"threads: {torch.get_num_threads()}")
    typer.echo(f"GPUs: {', '.join(gpus) or 'none'}")
