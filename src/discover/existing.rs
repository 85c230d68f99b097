//! What a server already holds: to keep watch over, or under `--allow all` to give to a tool that writes.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::answer::{Answer, plain};
use super::harvest::{Form as Standing, Group, Stock};
use super::withheld::is_confidential;
use super::writers::{Form, Role, Slot, nouns};
use super::{EarlierData, Explorations, ServerUnderTest, named_probes};
use crate::model::{CallTemplate, Purpose, Reach, Request, has_placeholder};
use crate::scenario::Scenario;

const MOST_LISTS: usize = 12;
pub const UNUSED_NUMBERS: [u64; 3] = [98_765, 9_876_543, 987_654_320];

/// The last folder on the started command's line, which is where a file server keeps its files.
pub fn writable_folder(scenario: &Scenario) -> Option<String> {
    let command = scenario.target.command.as_ref()?;
    let start = std::path::absolute(command.cwd.as_deref().unwrap_or(".".as_ref())).ok()?;
    let words =
        command.words[1..].iter().map(|word| word.rsplit('=').next().unwrap_or(word)).filter(|word| !word.is_empty());
    let folder = words.map(|word| start.join(word)).rfind(|path| path.is_dir())?;
    Some(folder.components().collect::<std::path::PathBuf>().to_str()?.to_owned())
}

/// Sets of values for these slots, by their pointers, the likeliest first. With `is_dry`, nothing is called.
pub async fn existing_values(
    server: &mut ServerUnderTest,
    scenario: &Scenario,
    found: &Explorations,
    form: &Form,
    slots: &[&Slot],
    is_dry: bool,
) -> Vec<Vec<(String, Value)>> {
    let set = |values: &mut dyn Iterator<Item = Value>| {
        slots.iter().map(|slot| slot.pointer.clone()).zip(values).collect::<Vec<_>>()
    };
    if slots.is_empty() || is_dry {
        let each = |nth| set(&mut (nth..).map(|nth: usize| json!(format!("(real value {nth})"))));
        return (1..=2).map(each).filter(|_| !slots.is_empty()).collect();
    }
    let stock = stock(server, scenario, form).await;
    // What has worked for a reading tool's argument of the same name.
    let proven = |slot: &Slot| {
        let hits = found
            .values()
            .flat_map(|explored| &explored.hits)
            .filter(|hit| !has_placeholder(hit))
            .filter_map(Value::as_object)
            .flatten();
        hits.filter(|(name, _)| crate::text::words(name) == slot.words)
            .map(|(_, value)| value.clone())
            .collect::<Vec<_>>()
    };
    let known = |nth: usize| {
        slots.iter().filter_map(|slot| Some((slot.pointer.clone(), proven(slot).get(nth)?.clone()))).collect::<Vec<_>>()
    };
    let mut sets: Vec<_> = (0..2).map(known).filter(|set| !set.is_empty()).collect();
    let (own, about): (BTreeSet<String>, _) =
        (slots.iter().flat_map(|slot| slot.nouns()).collect(), &nouns(form.description()) | &form.nouns);
    let score = |group: &&Group| {
        let (label, around) = (nouns(&group.label), nouns(&format!("{} {}", group.parent, group.source)));
        let is_hint = group.source.is_empty() && group.form != Standing::CommandLine;
        let is_folder = group.form == Standing::CommandLine && slots[0].is_folder();
        let is_id = slots[0].names_a_thing() && slots[0].words.last() == crate::text::words(&group.label).last();
        let points = [
            (!label.is_disjoint(&own), 8),
            (is_folder, 8),
            (!around.is_disjoint(&about), 4),
            (is_hint, 3),
            (is_id, 2),
            (!group.parent.is_empty(), 1),
        ];
        std::cmp::Reverse(points.iter().filter(|(applies, _)| *applies).map(|(_, points)| points).sum::<i32>())
    };
    let mut groups: Vec<&Group> = stock.groups.iter().filter(|group| group.form != Standing::Word).collect();
    groups.sort_by_cached_key(score);
    for (group, skipped) in groups.into_iter().flat_map(|group| [(group, 0), (group, 1)]) {
        let typed = |(slot, found): (&&Slot, &super::harvest::Found)| {
            if slot.is_number {
                plain(&found.value).parse::<i64>().ok().map(Value::from)
            } else {
                Some(plain(&found.value).into())
            }
        };
        let values = set(&mut slots.iter().zip(group.values.iter().skip(skipped)).map_while(typed));
        if !values.is_empty() && !sets.contains(&values) {
            sets.push(values);
        }
    }
    sets.iter().flatten().for_each(|(_, value)| server.engine.recorder().data().add_found(&form.name, value));
    sets
}

/// What the tool's own descriptions put forward, and what the reads that need no argument answer.
async fn stock(server: &mut ServerUnderTest, scenario: &Scenario, form: &Form) -> Stock {
    let mut stock = Stock::new(scenario, &server.catalog, server.oracle().markers, scenario.secrets());
    stock.add_hints(form.description(), "", &Value::Null);
    for (name, property) in form.definition["inputSchema"]["properties"].as_object().into_iter().flatten() {
        stock.add_hints(property["description"].as_str().unwrap_or_default(), name, &Value::Null);
    }
    for list in lists(server) {
        let Some(request) = request(server, &list.name, json!({})).map(Arc::new) else { continue };
        let round = server.one(server.opening(0), &request, Purpose::Calibration).await;
        let answer = Answer::of(&round.exchanges[0].reply.outcome, &request.arguments)
            .filter(|answer| answer.reach == Reach::Real);
        if let Some(answer) =
            answer.filter(|answer| !is_confidential(&list.name, list.description(), &answer.content.to_string()))
        {
            stock.add_answer(&list.name, &request.arguments, &answer.content);
        }
    }
    stock
}

/// Starts to watch the lists, and then the things that reads have found by name.
pub async fn earlier_data(server: &mut ServerUnderTest, found: &Explorations) -> EarlierData {
    let lists = lists(server).into_iter().map(|list| (list.name, json!({})));
    let hits = |nth: usize| {
        found.iter().filter_map(move |(tool, explored)| Some((tool.clone(), explored.hits.get(nth)?.clone())))
    };
    let things = (0..2).flat_map(hits).filter(|(tool, hit)| !has_placeholder(hit) && server.consent.permits(tool));
    let mut earlier = EarlierData::default();
    for (tool, arguments) in lists.chain(things).collect::<Vec<_>>() {
        if let Some(request) = request(server, &tool, arguments) {
            earlier.watch(server, request).await;
        }
    }
    earlier
}

/// The reads that need no argument.
fn lists(server: &ServerUnderTest) -> Vec<Form> {
    let reads = server
        .catalog
        .named_tools()
        .filter(|(name, tool)| server.consent.permits(name) && Role::of(tool) == Role::Reads);
    reads.filter_map(|(_, tool)| Form::of(tool)).filter(|list| list.slots.is_empty()).take(MOST_LISTS).collect()
}

fn request(server: &mut ServerUnderTest, tool: &str, arguments: Value) -> Option<Request> {
    let probes = named_probes(&CallTemplate::tool(tool, arguments), &server.catalog).ok()?.ok()?;
    Some(probes[0].request(usize::MAX, 0, (server.oracle().markers, server.next_marker()), &mut server.rng))
}

/// A whole number under which no read shows anything, and no larger than need be, since it may be taken for a size.
pub async fn unused_number(server: &mut ServerUnderTest, forms: &[Form]) -> u64 {
    let by_number = forms.iter().filter(|form| {
        form.role == Role::Reads && matches!(form.slots.as_slice(), [slot] if slot.is_number && slot.names_a_thing())
    });
    'numbers: for number in UNUSED_NUMBERS {
        for form in by_number.clone().take(MOST_LISTS) {
            let Some(request) = request(server, &form.name, form.filled("", |_| Some(number.into()))).map(Arc::new)
            else {
                continue;
            };
            let round = server.one(server.opening(0), &request, Purpose::Calibration).await;
            if Answer::of(&round.exchanges[0].reply.outcome, &request.arguments)
                .is_some_and(|answer| answer.reach == Reach::Real)
            {
                continue 'numbers;
            }
        }
        return number;
    }
    UNUSED_NUMBERS[UNUSED_NUMBERS.len() - 1]
}
