"""The published method: `paper.py:TASK,SCALE`, for the 24 settings of Table B.1 of Yao et al.

TASK is ag, hyp, amazon, imdb, citation_intent, sciie, chemprot or rct-20k, and SCALE is small,
medium or large. With no paths it trains on the authors' published data. The paper reports means
of 83.8, 84.7 and 85.7 over the tasks. These configs have been compiled for TPUs, and not trained.
"""

from ml_collections import ConfigDict

import tlm_jax

SCALES = ("small", "medium", "large")

# K at small and medium scale (large doubles it), the batch at large scale, and then
# (ρ1, ρ2, thousands of steps) for each scale.
TABLE_B1 = {
    "ag": (50, 256, (1, 100, 100), (3, 100, 300), (3, 100, 500)),
    "hyp": (5000, 512, (99, 20, 50), (99, 100, 100), (499, 20, 300)),
    "amazon": (50, 512, (1, 100, 150), (1, 1000, 300), (7, 100, 500)),
    "imdb": (500, 512, (19, 100, 150), (99, 100, 300), (99, 1000, 500)),
    "citation_intent": (5000, 512, (999, 100, 150), (999, 20, 300), (1999, 20, 500)),
    "sciie": (5000, 512, (999, 20, 150), (999, 20, 300), (1999, 20, 300)),
    "chemprot": (5000, 256, (999, 20, 150), (999, 100, 300), (1999, 20, 500)),
    "rct-20k": (50, 256, (3, 20, 100), (3, 100, 300), (7, 100, 500)),
}


def get_config(setting: str = "") -> ConfigDict:
    task, _, scale = setting.replace(" ", "").partition(",")
    if task not in TABLE_B1 or scale not in SCALES:
        raise tlm_jax.TlmError(
            f"paper.py needs :TASK,SCALE, not '{setting}'. TASK is one of {', '.join(TABLE_B1)}, "
            f"and SCALE one of {', '.join(SCALES)}."
        )
    top_k, large_batch, *by_scale = TABLE_B1[task]
    rho1, rho2, thousands = by_scale[SCALES.index(scale)]
    large = scale == "large"

    config = tlm_jax.load_config("base")
    config.task.metric = "micro_f1" if task in ("chemprot", "rct-20k") else "macro_f1"
    config.task.update(balance_labels=False, score_trained_on=True)
    config.selection.update(
        top_k=2 * top_k if large else top_k,
        queries="rake" if task == "amazon" else "text",
        overlap_words=0,  # the authors had no such filter
        published=f"hf://datasets/yxchar/{task}-tlm/{'large' if large else 'small'}_external.csv",
    )
    config.vocabulary.update(name="google-bert/bert-base-uncased", size=30522)
    width = 1024 if large else 768
    config.model.update(
        arch="bert",
        layers=24 if large else 12,
        width=width,
        heads=width // 64,
        mlp_width=4 * width,
        dropout=0.1,
        attention_dropout=0.1,
    )
    config.rows.update(
        task_length=512 if task == "imdb" else 128,
        external_length=512 if task == "imdb" and scale != "small" else 128,
        packed=False,
        windows=False,
    )
    adamw = {"optimizer": "adamw", "epsilon": 1e-6, "clip_norm": 0.0}
    config.joint.update(
        adamw,
        steps=1000 * thousands,
        batch_size=large_batch if large else 256,
        rho1=rho1,
        rho2=float(rho2),
        mask_rate=0.15,
        learning_rate=1e-4,
        warmup=10 / thousands,  # 10,000 steps
        weight_decay=0.01,
    )
    config.finetune.update(
        adamw,
        steps=30_000,
        batch_size=32,
        learning_rate=2e-5,
        warmup=0.1,
        weight_decay=0.0,
        eval_every=1 / 30,
        keep_head=False,
        keep_classes=False,
        calibrate=False,
        adversarial=0.0,
    )
    config.mesh.fsdp = -1 if large else 1
    config.device.remat = task == "imdb"
    return config
