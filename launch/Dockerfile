# From the checkout's root: docker build --file launch/Dockerfile --build-arg EXTRA=tpu .
# JAX's wheels bring libtpu or CUDA, so one plain base serves both.
ARG PYTHON=3.12
FROM python:${PYTHON}-slim-bookworm

# tpu or cuda, and any other extras after commas
ARG EXTRA=cuda
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1
WORKDIR /app

# The dependencies come first, through an empty package, so that an edit reinstalls only jaxplan.
COPY pyproject.toml constraints.txt ./
COPY launch/constraints.txt launch/
RUN mkdir jaxplan configs && touch README.md jaxplan/__init__.py \
    && pip install --constraint constraints.txt --constraint launch/constraints.txt ".[${EXTRA}]"

# What launch/programs.sh takes
ARG PROGRAMS=
COPY launch/programs.sh launch/
RUN bash launch/programs.sh python "${PROGRAMS}"

COPY . .
RUN pip install --no-deps --force-reinstall .

ENTRYPOINT ["jaxplan"]
