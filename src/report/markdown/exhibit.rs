//! A job whose region changes the whole image: its curve, and its witnesses as pictures.

use anyhow::Result;

use super::outline::badge;
use crate::{
    analysis::{Agreement, Outcome},
    present::{self, Case, Picture},
    report::{
        figure::{self, Curve, FactorAxis},
        folder::{self, Folder},
        markup::{markdown, slug, table_of_any_width},
        witnesses::enlarged,
    },
    text,
};

pub(super) fn exhibit(case: &Case, outcome: &Outcome, figures: &Folder) -> Result<String> {
    let (plan, region) = (case.plan, &case.patch().name);
    let stem = format!("{}.{}-{}", folder::stem(plan, case.job.variant), case.job.region + 1, slug(region));
    let mut page = format!(
        "### {} under {}\n\nThe worst is image {}, {}: {}.\n\n",
        markdown(&case.variant().label),
        markdown(region),
        markdown(&case.image_name()),
        badge(case.verdict()),
        case.record.map(present::findings).unwrap_or_default()
    );
    if let Some(svg) = curve(case, outcome)? {
        page += &figures.figure(&format!("{stem}.curve"), "The discrepancy along the factor", &svg)?;
    }
    if plan.dataset.shape().pixels() > 1 {
        page += &pictures(case, outcome, &stem, figures)?;
    }
    Ok(page)
}

fn curve(case: &Case, outcome: &Outcome) -> Result<Option<String>> {
    let (Some((name, range)), Some(along)) = (case.factor(), &outcome.curve) else { return Ok(None) };
    let curve = Curve {
        segments: &along.segments,
        allowance: outcome.allowance,
        threshold: case.variant().require.max_discrepancy,
        holds: case.holds(),
        witness: (outcome.witness.coordinates.first().copied().unwrap_or(along.anchor), outcome.witnessed_discrepancy),
        image: range.contains(present::UNCHANGED).then(|| (present::UNCHANGED, outcome.image_discrepancy())),
    };
    figure::curve(&case.title(), &FactorAxis { name: &name, range, anchor: along.anchor }, &curve).map(Some)
}

fn pictures(case: &Case, outcome: &Outcome, stem: &str, figures: &Folder) -> Result<String> {
    let (plan, image) = (case.plan, case.image()?);
    let discrepancy = |value| format!("a discrepancy of {}", text::at_least(value));
    let mut shown = vec![
        ("image", "The image".into(), image.input.clone(), discrepancy(outcome.image_discrepancy())),
        (
            "witness",
            format!("The witness: {}", case.describe(&image, &outcome.witness)),
            case.input_at(&image, &outcome.witness),
            discrepancy(outcome.witnessed_discrepancy),
        ),
    ];
    if let Agreement::Refuted { witness, original, variant } = &outcome.agreement {
        let classes = format!("{} becomes {}", plan.class_name(*original), plan.class_name(*variant));
        let heading = format!("A change of class: {}", case.describe(&image, witness));
        shown.push(("class-witness", heading, case.input_at(&image, witness), classes));
    }
    let (mut headings, mut links, mut captions) = (Vec::new(), Vec::new(), Vec::new());
    for (name, heading, input, caption) in shown {
        let link = figures.save(&format!("{stem}.{name}.png"), &enlarged(&Picture::of(plan, &input))?)?;
        headings.push(markdown(&heading));
        links.push(format!("![{name}]({link})"));
        captions.push(markdown(&caption));
    }
    Ok(table_of_any_width(&headings, [links, captions]))
}
