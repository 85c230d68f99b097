//! Tells a server that sheds load on purpose from one that fails under it, when there is no status code to go by.

use std::sync::LazyLock;

use regex::Regex;

use super::Outcome;

/// Whole words only: a class named `LimitOrderBook` or `RateLimiter` says nothing of why it threw.
static TOO_MANY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(concat!(
        r"(?-u:\b)(rate ?limit(s|ed|ing|error|exception|exceeded|exceededexception)?|too ?many ?(requests|calls)\w*",
        r"|throttled|quota exceeded|(server( is)?|too) busy|overloaded|at capacity|queue( is)? full|retry ?after",
        r"|(status|code|http|error)[ :=]{1,3}429|(too many|at most|max|maximum|limit)( [a-z0-9]+){0,3} concurren(t|cy)",
        r"|concurren(t|cy)( [a-z]+){0,2} (limit|maximum|cap))(?-u:\b)",
        r"|trop de (requêtes|demandes|appels)|zu viele (gleichzeitige )?anfragen|demasiadas (solicitudes|peticiones)",
        r"|muitas (solicitações|requisições)|troppe richieste|te veel (verzoeken|aanvragen)|слишком много запросов",
        r"|リクエストが多すぎ|レート制限|请求(过多|过于频繁|太频繁)|請求過多|限流|요청이 너무 많",
    ))
    .unwrap()
});
static TRY_AGAIN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(concat!(
        r"(?-u:\b)(retry|retried|retryable|try( it)? (again|later))(?-u:\b)",
        r"|réessay|ressay|erneut|noch einmal|nochmal|wiederholen|reintent|de nuevo|nuevamente|vuelv[ae] a intentar",
        r"|novamente|de novo|riprov|opnieuw|försök igen|prøv ig[j]?en|uudelleen|ponownie|znovu|tekrar dene|yeniden dene",
        r"|coba lagi|thử lại|повтор|попробуйте|спробуйте|再試行|もう一度|やり直|リトライ|重试|重試|再试|再試|다시 시도|재시도",
        r"|ลองอีกครั้ง|ลองใหม่|مرة أخرى|إعادة المحاولة|נסה שוב|पुनः प्रयास",
    ))
    .unwrap()
});
static FORBIDS_RETRY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(not|n't|never|non|no)( be)? ?(retry|retried|try again)|retryable[^a-z]{1,4}false").unwrap()
});

/// The errors that count as load shedding on one server.
#[derive(Clone, Default)]
pub struct Refusals {
    /// What the user says that they look like.
    pub pattern: Option<Regex>,
    /// The wording of errors that turned out to be deliberate, and whether each is a conflict with a running call.
    learnt: Vec<(String, bool)>,
}

impl Refusals {
    /// Marks an error that sheds load as a refusal or a conflict.
    pub fn recognise(&self, outcome: &mut Outcome) {
        if let Outcome::SetupFailed { outcome: of_setup, .. } = outcome {
            self.recognise(of_setup);
            if of_setup.refusal().is_some() {
                *outcome = Outcome::clone(of_setup);
            }
        }
        if !outcome.is_error() {
            return;
        }
        let said = outcome.said();
        let wording = wording(&said);
        let learnt = self.learnt.iter().find(|(known, _)| *known == wording);
        let is_named =
            self.pattern.as_ref().is_some_and(|pattern| outcome.error_texts().any(|text| pattern.is_match(&text)));
        if let Some((_, true)) = learnt {
            *outcome = Outcome::Conflict(Box::new(outcome.clone()));
        } else if sounds_like_a_refusal(&said) || learnt.is_some() {
            *outcome = Outcome::Shed(Box::new(outcome.clone()));
        } else if is_named {
            // Only the pace at which it goes away can tell which of the two the user means.
            *outcome = Outcome::Conflict(Box::new(outcome.clone()));
        }
    }

    pub fn learn(&mut self, error: &Outcome, is_conflict: bool) {
        let wording = wording(&error.said());
        if self.learnt.iter().all(|(known, _)| *known != wording) {
            self.learnt.push((wording, is_conflict));
        }
    }
}

/// Without the ids, counts and markers that differ from one call to the next.
fn wording(text: &str) -> String {
    let words = text.split(|character: char| character.is_ascii() && !character.is_ascii_alphanumeric());
    words.filter(|word| !word.contains(|character: char| character.is_ascii_digit())).collect()
}

fn plain(text: &str) -> String {
    text.to_lowercase().replace(['_', '-'], " ")
}

pub fn sounds_like_a_refusal(text: &str) -> bool {
    TOO_MANY.is_match(&plain(text))
}

/// Many errors say this whatever their cause, so it excuses only one that needs overlap.
pub fn asks_for_a_retry(text: &str) -> bool {
    TRY_AGAIN.is_match(&plain(text)) && !FORBIDS_RETRY.is_match(&plain(text))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_cap_is_a_refusal_and_a_clash_is_not() {
        for cap in [
            "Rate-limit hit",
            "openai.RateLimitError",
            "At most 2 concurrent calls",
            r#"{"status":"QUEUE_FULL"}"#,
            "Server is busy",
            "Request failed with status code 429",
            "Trop de requêtes simultanées",
        ] {
            assert!(sounds_like_a_refusal(cap), "{cap}");
        }
        for clash in [
            "database is locked",
            "SQLITE_BUSY",
            "concurrent operations are not permitted on this session",
            "ConcurrentModificationException in LimitOrderBook.iterate",
            "NullPointerException at RateLimiter.acquire(RateLimiter.java:429)",
        ] {
            assert!(!sounds_like_a_refusal(clash) && !asks_for_a_retry(clash), "{clash}");
        }
    }

    #[test]
    fn a_request_to_retry_is_told_from_its_denial() {
        assert!(
            ["Conflict; retry if appropriate", "Bitte erneut versuchen", "请稍后重试"]
                .into_iter()
                .all(asks_for_a_retry)
        );
        assert!(!["Do not retry", r#"{"retryable": false}"#, "at RetryPolicy.run"].into_iter().any(asks_for_a_retry));
    }

    #[test]
    fn learnt_and_named_errors_are_recognised_whatever_their_numbers() {
        let error = |text: &str| Outcome::Answered(json!({"error": {"code": -1, "message": text}}));
        let mut refusals = Refusals { pattern: Regex::new("^E_FULL").ok(), ..Refusals::default() };
        refusals.learn(&error("Varattu (4 / req-17a)"), false);
        let recognised = |text| {
            let mut outcome = error(text);
            refusals.recognise(&mut outcome);
            outcome.refusal().is_some()
        };
        assert_eq!(["Varattu (5 / req-9f)", "E_FULL", "Virhe"].map(recognised), [true, true, false]);
    }
}
