"""What a stream's batches must be, worked out one token at a time, with none of the package."""

import numpy as np

PAD, CLS, SEP = 1, 2, 3


def truncated(tokens, length, paired):
    if len(tokens) <= length:
        return tokens
    if not paired:
        return [*tokens[: length - 1], SEP]
    middle = tokens.index(SEP)
    first, second = tokens[1:middle], tokens[middle + 1 : -1]
    loses_ties = first if len(first) <= len(second) else second
    while len(first) + len(second) + 3 > length:
        (loses_ties if len(first) == len(second) else max(first, second, key=len)).pop()
    return [CLS, *first, SEP, *second, SEP]


def _packed_once(sizes, order, length, slots):
    """Each example goes to the fullest row with room, and of those to the one last added to."""
    rows, last_added = [], {}
    for turn, example in enumerate(order):
        filled = [sum(sizes[n] for n in row) for row in rows]
        fitting = [
            r
            for r, row in enumerate(rows)
            if filled[r] + sizes[example] <= length and len(row) < slots
        ]
        chosen = max(fitting, key=lambda r: (filled[r], last_added[r]), default=len(rows))
        if chosen == len(rows):
            rows.append([])
        rows[chosen].append(example)
        last_added[chosen] = turn
    return rows


def _epoch(records, layout, seed, epoch):
    """Its rows, each a list of (example, tokens)."""
    random = np.random.default_rng([*seed, epoch + 1])
    order, length = random.permutation(len(records)).tolist(), layout.length
    if layout.packed and not layout.scheme:
        rows, room = [], 0
        for number in order:
            for place, token in enumerate(records[number].tokens):
                if room == 0:
                    rows.append([])
                    room = length
                if place == 0 or room == length:
                    rows[-1].append((number, []))
                rows[-1][-1][1].append(token)
                room -= 1
        return rows
    paired = layout.scheme and layout.scheme.paired
    texts = [truncated(record.tokens, length, paired) for record in records]
    if not layout.packed:
        return [[(number, texts[number])] for number in order]
    sizes = list(map(len, texts))
    first_order = np.random.default_rng([*seed, 0]).permutation(len(records)).tolist()
    rows = _packed_once(sizes, first_order, length, max(1, length // 8))
    places = sorted(range(len(records)), key=sizes.__getitem__)
    stand_in = dict(zip(places, sorted(order, key=sizes.__getitem__), strict=True))
    return [
        [(stand_in[n], texts[stand_in[n]]) for n in rows[r]] for r in random.permutation(len(rows))
    ]


def batch(records, layout, seed, numbers):
    """Tokens, segments, positions, types, examples and targets."""
    scheme, epochs = layout.scheme, {0: _epoch(records, layout, seed, 0)}
    kind = scheme and scheme.kind
    slots = 0 if not scheme else max(1, layout.length // 8) if layout.packed else 1
    grids = np.zeros((4, len(numbers), layout.length), np.int32)
    grids[0] = PAD
    examples = np.full((len(numbers), slots), -1, np.int32)
    targets = np.zeros(
        (len(numbers), slots, len(scheme.labels)) if kind == "multilabel" else examples.shape,
        np.int32 if kind == "classification" else np.float32,
    )
    for row, number in enumerate(numbers):
        epoch, within = divmod(number, len(epochs[0]))
        if epoch not in epochs:
            epochs[epoch] = _epoch(records, layout, seed, epoch)
        column = 0
        for slot, (example, tokens) in enumerate(epochs[epoch][within]):
            for position, token in enumerate(tokens):
                is_second = bool(scheme and scheme.paired and SEP in tokens[:position])
                grids[:, row, column] = token, slot + 1, position, is_second
                column += 1
            if not scheme:
                continue
            examples[row, slot] = example
            for value in records[example].label:
                if kind == "multilabel":
                    targets[row, slot, value] = 1
                else:
                    targets[row, slot] = (value - scheme.mean) / scheme.deviation
    return [*grids, examples, targets]
