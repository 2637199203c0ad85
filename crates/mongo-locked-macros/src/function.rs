//! The function under the attribute: which shape it has, and whether it can be locked.

use proc_macro2::{Ident, Span, TokenStream};
use syn::{Error, Expr, ExprAsync, ItemFn, Result, Stmt, TraitItemFn};

use crate::keys::Keys;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Sync,
    Async,
    /// A plain `fn` whose body is `async { ... }` or `Box::pin(async { ... })`, as `#[async_trait]` writes.
    AsyncBlock,
}

pub struct Function {
    pub item: ItemFn,
    pub shape: Shape,
}

impl Function {
    pub fn parse(tokens: TokenStream) -> Result<Self> {
        let Ok(mut item) = syn::parse2::<ItemFn>(tokens.clone()) else {
            return Err(match syn::parse2::<TraitItemFn>(tokens) {
                Ok(method) => Error::new_spanned(
                    method.semi_token,
                    "there is no body to lock; put `#[mongo_locked]` on each implementation",
                ),
                Err(_) => Error::new(Span::call_site(), "`#[mongo_locked]` goes on a function or a method"),
            });
        };
        let shape = match (item.sig.asyncness, async_block(&mut item)) {
            (Some(_), _) => Shape::Async,
            (None, Some(_)) => Shape::AsyncBlock,
            (None, None) => Shape::Sync,
        };
        Ok(Self { item, shape })
    }

    pub fn check(&self, keys: &Keys) -> Result<()> {
        if let Some(word) = self.item.sig.constness {
            return Err(Error::new(word.span, "a lock cannot be taken at compile time; remove `const`"));
        }
        match keys.cancel {
            Some(cancel) if self.shape == Shape::Sync => Err(Error::new(
                cancel,
                "only an async body can be cancelled; add `lease = lease` and check `lease.is_held()` instead",
            )),
            _ => Ok(()),
        }
    }
}

/// The name of another `#[mongo_locked]` on the same function.
pub fn stacked_attribute(item: &ItemFn) -> Option<&Ident> {
    let names = item.attrs.iter().filter_map(|attribute| attribute.path().segments.last());
    names.map(|name| &name.ident).find(|name| *name == "mongo_locked")
}

/// Finds the async block of a function whose body has nothing else but items.
pub fn async_block(item: &mut ItemFn) -> Option<&mut Expr> {
    fn find(expr: &mut Expr) -> Option<&mut Expr> {
        match expr {
            Expr::Async(ExprAsync { .. }) => Some(expr),
            Expr::Group(group) => find(&mut group.expr),
            Expr::Call(call) if call.args.len() == 1 && is_box_pin(&call.func) => find(&mut call.args[0]),
            Expr::MethodCall(call) if call.method == "boxed" || call.method == "boxed_local" => {
                find(&mut call.receiver)
            }
            _ => None,
        }
    }
    match item.block.stmts.as_mut_slice() {
        [items @ .., Stmt::Expr(last, None)] if items.iter().all(|item| matches!(item, Stmt::Item(_))) => {
            find(last)
        }
        _ => None,
    }
}

fn is_box_pin(function: &Expr) -> bool {
    let Expr::Path(function) = function else { return false };
    let names: Vec<_> = function.path.segments.iter().map(|segment| &segment.ident).collect();
    matches!(names[..], [.., owner, name] if owner == "Box" && name == "pin")
}
